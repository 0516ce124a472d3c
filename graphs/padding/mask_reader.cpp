#include "graphs/padding/mask_reader.h"

#include <algorithm>

#include "ops/ir/expr.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

// Old files hide a key with -10,000. Between these two, a weight is exactly 0 unless the scores
// themselves differ by thousands.
constexpr double kHidden = -9000;
constexpr double kVisible = -1000;
constexpr double kExactIntegers = 0x1p53;

Range hull(std::initializer_list<double> values) {
  if (std::ranges::any_of(values, [](double x) { return std::isnan(x); })) return {};
  return {std::min(values), std::max(values)};
}

Range truth(bool is_certain, bool is_impossible) {
  return {is_certain ? 1.0 : 0.0, is_impossible ? 0.0 : 1.0};
}

bool is_zero(const Range& x) { return x.low == 0 && x.high == 0; }

/// Where all operands are known, the device's own arithmetic decides.
std::optional<double> folded(const Token& token, DType operand, std::span<const Range> x) {
  std::vector<Expr> arguments;
  for (const Range& range : x) {
    if (!range.is_point()) return std::nullopt;
    arguments.push_back(literal(range.low, operand));
  }
  return (token.fn == Fn::kCast ? cast(arguments[0], token.dtype) : call(token.fn, arguments))
      .as_literal();
}

Range bound(const Token& token, DType operand, std::span<const Range> x) {
  const Range& a = x.front();
  const Range& b = x.back();
  const bool is_bool = token.dtype == DType::kBool;
  const bool never_wraps = is_float(token.dtype);
  switch (token.fn) {
    case Fn::kCast:
      if (is_bool) return truth(a.low > 0 || a.high < 0, false);
      if (operand == DType::kBool || (is_float(token.dtype) && !is_storage_only(token.dtype)))
        return {rounded(a.low, token.dtype), rounded(a.high, token.dtype)};
      break;
    case Fn::kNeg: return never_wraps ? Range{-a.high, -a.low} : Range();
    case Fn::kAdd: return never_wraps ? hull({a.low + b.low, a.high + b.high}) : Range();
    case Fn::kSub: return never_wraps ? hull({a.low - b.high, a.high - b.low}) : Range();
    case Fn::kMul:
      if (is_zero(a) || is_zero(b)) return {0, 0};
      return never_wraps ? hull({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high})
                         : Range();
    case Fn::kDiv: return is_zero(a) && (b.low > 0 || b.high < 0) ? a : Range();
    case Fn::kMin: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Fn::kMax: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Fn::kAnd: return is_bool ? truth(false, is_zero(a) || is_zero(b)) : Range();
    case Fn::kOr: return is_bool ? truth(a.low > 0 || b.low > 0, false) : Range();
    case Fn::kLess: return truth(a.high < b.low, a.low >= b.high);
    case Fn::kLessEqual: return truth(a.high <= b.low, a.low > b.high);
    case Fn::kEqual: return truth(false, a.high < b.low || b.high < a.low);
    default: break;
  }
  return is_bool ? Range{0, 1} : Range();
}

}  // namespace

MaskReader::Linear MaskReader::Linear::plus(const Linear& other, const Size& factor) const {
  Linear sum{rest + other.rest * factor, factors};
  for (const auto& [variable, own] : other.factors) sum.factors[variable] += own * factor;
  std::erase_if(sum.factors, [](const auto& entry) { return entry.second == 0; });
  return sum;
}

MaskReader::Linear MaskReader::variable(const Size& extent) {
  if (extent == 1) return {};
  extents_.push_back(extent);
  return {0, {{static_cast<int>(extents_.size()) - 1, 1}}};
}

MaskReader::Indices MaskReader::start(const Shape& shape) {
  constexpr int kMostTerms = 2000;
  extents_.clear();
  assumed_.clear();
  zero_ = {};
  rest_of_mask_ = {0, 1};
  activations_ = {};
  terms_left_ = kMostTerms;
  Indices at;
  for (const Size& size : shape) at.emplace_back(variable(size));
  return at;
}

bool MaskReader::hides_padding(Value* bias) {
  const auto range = [&](bool is_own_key) {
    const Indices at = start(bias->shape);
    if (is_own_key) zero_ = at[3]->plus(*at[2], -1);
    assumed_ = {{at[2]->plus(*at[0], mask_.dim(1)), 1},
                {at[3]->plus(*at[0], mask_.dim(1)), is_own_key ? 1 : 0}};
    return element(bias, at).range;
  };
  // With a key that is visible, the query's own, the softmax cannot fall back on the hidden ones.
  return range(false).high <= kHidden && range(true).low >= kVisible;
}

bool MaskReader::seems_to_hide(Value* scores) {
  const auto range = [&](double mask) {
    const Indices at = start(scores->shape);
    rest_of_mask_ = {mask, mask};
    activations_ = {0, 0};
    return element(scores, at).range;
  };
  return range(0).high <= kHidden && range(1).high >= kVisible;
}

std::optional<double> MaskReader::value_when_padded(const Op& op, const Formula& formula,
                                                    const TokenAxes& axes) {
  Indices at = start(op.outputs[0]->shape);
  const Linear sequence = variable(mask_.dim(0));
  const Linear position = variable(mask_.dim(1));
  const Linear token = position.plus(sequence, mask_.dim(1));
  at[axes.batch] = sequence;
  at[axes.length] = axes.is_merged() ? token : position;
  assumed_ = {{token, 0}};
  const Range range = evaluate(formula, op, at).range;
  return range.is_point() ? std::optional(range.low) : std::nullopt;
}

std::optional<Size> MaskReader::extreme(Linear x, bool greatest) const {
  if (!zero_.factors.empty()) {
    const auto key = x.factors.find(zero_.factors.rbegin()->first);
    if (key != x.factors.end()) x = x.plus(zero_, key->second * -1);
  }
  Size result = x.rest;
  for (const auto& [variable, factor] : x.factors) {
    if (!factor.is_constant() && factor != mask_.dim(1)) return std::nullopt;  // of unknown sign
    if ((factor.hint() > 0) == greatest) result += factor * (extents_[variable] - 1);
  }
  return result;
}

MaskReader::Known MaskReader::from_linear(const Linear& x) const {
  const auto number = [&](bool greatest, double otherwise) {
    const std::optional<Size> size = extreme(x, greatest);
    const double value = size ? static_cast<double>(size->hint()) : otherwise;
    return size && size->is_constant() && std::abs(value) < kExactIntegers ? value : otherwise;
  };
  return {{number(false, -INFINITY), number(true, INFINITY)}, x};
}

MaskReader::Indices MaskReader::unravel(const std::optional<Linear>& offset,
                                        const Shape& shape) const {
  Indices unknown(shape.size());
  if (!offset) return unknown;
  const Shape strides = Layout::of_dense(nullptr, shape).strides();
  Indices at(shape.size(), Linear());
  const auto place = [&](const Linear& unit, const Size& factor) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::optional<Size> steps = exact_div(factor, strides[axis]);
      if (steps) at[axis] = at[axis]->plus(unit, *steps);
      if (steps) return true;
    }
    return factor == 0;
  };
  if (!place({1}, offset->rest)) return unknown;
  for (const auto& [variable, factor] : offset->factors) {
    if (!place({0, {{variable, 1}}}, factor)) return unknown;
  }
  // The outermost index is in range if the others are.
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (from_linear(*at[axis]).range.low < 0 ||
        from_linear(at[axis]->plus({shape[axis]}, -1)).range.high >= 0)
      return unknown;
  }
  return at;
}

Range MaskReader::range_of(const Constant& constant) {
  constexpr int64_t kMostElements = 1 << 20;
  if (element_count(constant.shape) > kMostElements || constant.dtype == DType::kString)
    return activations_;
  const auto [known, is_new] = constants_.try_emplace(&constant, Range{INFINITY, -INFINITY});
  Range& range = known->second;
  if (!is_new) return range;
  const Tensor elements = constant.make();
  for (int64_t index = 0; index < elements.count(); ++index) {
    const double x = elements.double_at(index);
    const bool is_exact = is_float(constant.dtype) ? !std::isnan(x) : std::abs(x) < kExactIntegers;
    range = is_exact ? Range{std::min(range.low, x), std::max(range.high, x)} : Range();
  }
  return range;
}

MaskReader::Known MaskReader::element(Value* value, const Indices& at) {
  const Layout layout = trace(value);
  const Value& base = *layout.base;
  std::optional<Linear> offset;
  if (layout.is_strided()) offset = Linear{layout.offset};
  for (size_t axis = 0; offset && axis < at.size(); ++axis) {
    if (layout.is_constant_along(axis)) continue;
    offset = at[axis] ? std::optional(offset->plus(*at[axis], layout.strides()[axis])) : at[axis];
  }
  if (&base == &mask_) {
    const auto found = std::ranges::find(
        assumed_, offset, [](const auto& entry) { return std::optional(entry.first); });
    return {found == assumed_.end() ? rest_of_mask_ : Range{found->second, found->second}};
  }
  if (const auto* weight = base.from<Weight>()) return {range_of(*weight->constant)};
  if (const auto* map = base.from<Map>())
    return evaluate(map->formula, *base.op, &base == value ? at : unravel(offset, base.shape));
  if (base.from<View>() != nullptr)  // one that the next could not be composed with
    return element(base.op->inputs[0], Indices(base.op->inputs[0]->shape.size()));
  return {base.dtype == DType::kBool ? Range{0, 1} : activations_};
}

MaskReader::Known MaskReader::evaluate(const Formula& formula, const Op& op, const Indices& at) {
  if ((terms_left_ -= static_cast<int>(formula.terms.size())) < 0) return {};
  std::vector<Known> terms;
  for (const Formula::Term& term : formula.terms) {
    std::vector<Known> x;
    Indices indices;
    for (const int argument : term.arguments)
      indices.push_back(x.emplace_back(terms[argument]).exact);
    Known& result = terms.emplace_back();
    if (term.fn == Fn::kInput || term.fn == Fn::kLookup) {
      result = element(op.inputs[term.integer], term.fn == Fn::kInput ? at : indices);
    } else if (term.fn == Fn::kIndex) {
      if (const std::optional<Linear>& index = at[term.integer]) result = from_linear(*index);
    } else if (term.fn == Fn::kSize) {
      result = from_linear({term.size});
    } else if (term.fn == Fn::kLiteral) {
      result = is_float(term.dtype) ? Known{hull({term.real})} : from_linear({term.integer});
    } else if (!x.empty()) {
      result = apply(term, formula.terms[term.arguments[0]].dtype, x);
    }
  }
  return terms.back();
}

MaskReader::Known MaskReader::apply(const Formula::Term& term, DType operand,
                                    std::span<const Known> x) const {
  const Known& a = x.front();
  const Known& b = x.back();
  if (term.fn == Fn::kSelect) {
    if (a.range.is_point()) return a.range.low != 0 ? x[1] : b;
    return {hull({x[1].range.low, x[1].range.high, b.range.low, b.range.high})};
  }
  if (term.fn == Fn::kCheckedIndex) return a.range.low >= 0 ? a : Known();
  if (term.fn == Fn::kBitCast || term.fn == Fn::kCheckedDivisor) return {};
  std::vector<Range> ranges;
  for (const Known& known : x) ranges.push_back(known.range);
  const auto is_small = [](const Known& known) {
    return known.exact && std::abs(static_cast<double>(known.exact->rest.hint())) < 0x1p30;
  };
  if (operand == DType::kInt64 && x.size() == 2 && is_small(a) && is_small(b)) {
    if (term.fn == Fn::kAdd || term.fn == Fn::kSub)
      return from_linear(a.exact->plus(*b.exact, term.fn == Fn::kAdd ? 1 : -1));
    if (term.fn == Fn::kMul && b.exact->factors.empty())
      return from_linear(Linear().plus(*a.exact, b.exact->rest));
    if (term.fn == Fn::kMul && a.exact->factors.empty())
      return from_linear(Linear().plus(*b.exact, a.exact->rest));
    if (term.dtype == DType::kBool)
      ranges = {from_linear(a.exact->plus(*b.exact, -1)).range, {0, 0}};
  }
  const std::optional<double> value = folded(term, operand, ranges);
  if (value && (is_float(term.dtype) || std::abs(*value) < kExactIntegers)) return {hull({*value})};
  return {bound(term, operand, ranges)};
}

Value* find_padding_mask(Graph& graph) {
  constexpr size_t kMostAsked = 4;
  std::vector<Value*> inputs;
  std::vector<Value*> scores;
  for (const Op* op : graph.live_ops()) {
    Value* result = op->outputs[0];
    if (op->as<Input>() != nullptr && result->rank() == 2 && result->dtype != DType::kString)
      inputs.push_back(result);
    if (op->as<Softmax>() != nullptr) scores.push_back(op->inputs[0]);
    if (op->as<Attention>() != nullptr && op->inputs.size() > Attention::kBias)
      scores.push_back(op->inputs[Attention::kBias]);
  }
  scores.resize(std::min(scores.size(), kMostAsked));
  const Value* hidden = nullptr;
  std::erase_if(inputs, [&](const Value* input) {
    MaskReader reader(*input);
    const auto found =
        std::ranges::find_if(scores, [&](Value* x) { return reader.seems_to_hide(x); });
    if (found != scores.end()) hidden = *found;
    return found == scores.end();
  });
  if (inputs.size() != 1 || hidden == nullptr || hidden->rank() < 2) return nullptr;
  // Lowering need not have asked, if the mask is only read as a table.
  Value* mask = inputs[0];
  const bool has_all_keys = graph.guards.equal(mask->dim(1), hidden->dim(-1));
  const bool has_all_sequences =
      hidden->rank() != 4 || graph.guards.equal(mask->dim(0), hidden->dim(0));
  graph.simplify_sizes();
  return has_all_keys && has_all_sequences ? mask : nullptr;
}

}  // namespace reprise
