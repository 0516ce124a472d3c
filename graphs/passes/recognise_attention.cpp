#include <algorithm>
#include <cmath>

#include "graphs/passes/attention_match.h"
#include "graphs/passes/inlining.h"
#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "ops/ir/shifted_read.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

/// scale Q Kᵀ + bias, with keys beyond the causal offset hidden.
struct Scores {
  const Op* gemm;
  std::vector<Shape> shapes;  // that the file gives them, in turn
  double scale = 1;
  std::optional<Expr> bias;
  std::optional<Size> causal_offset;
  std::vector<int> nodes;
  double softcap = 0;
};

const Op* plain_gemm(const Value* value) {
  const auto* gemm = value->from<Gemm>();
  return gemm != nullptr && gemm->epilogue.is_identity() ? value->op : nullptr;
}

/// The offset, if `visible` is key <= query + offset.
std::optional<Size> match_causal(const Expr& visible, int rank) {
  const auto is_axis = [](const Expr& x, int axis) {
    return x.fn() == Fn::kIndex && x.token().integer == axis;
  };
  if (visible.fn() != Fn::kLessEqual || !is_axis(visible[0], rank - 1)) return std::nullopt;
  if (is_axis(visible[1], rank - 2)) return 0;
  return either_order(visible[1], Fn::kAdd, [&](const Expr& query, const Expr& offset) {
    return is_axis(query, rank - 2) ? as_size(offset) : std::nullopt;
  });
}

/// Adding such a number to a score in float32 is the same as replacing the score with it.
bool swallows(const Expr& x) { return x.as_literal().value_or(0) <= -1e30; }

/// Whether `value` is the same matrices as its source, on other leading axes.
bool only_regroups(const Value* value) {
  const auto* view = value->from<View>();
  if (view == nullptr || view->kind != View::Kind::kReshape) return false;
  const Value& source = *value->op->inputs[0];
  return value->rank() >= 2 && source.rank() >= 2 && source.dim(-1) == value->dim(-1) &&
         source.dim(-2) == value->dim(-2);
}

void add_bias(Scores& scores, const Expr& term) {
  scores.bias =
      scores.bias ? cast(*scores.bias, DType::kFloat32) + cast(term, DType::kFloat32) : term;
}

std::optional<Scores> match_scores(Builder& b, const Expr& x, int depth = 0) {
  constexpr int kDeepest = 16;
  if (depth > kDeepest || !is_float(x.dtype()) || x.dtype() == DType::kFloat64) return std::nullopt;
  const auto inner = [&](const Expr& part) { return match_scores(b, part, depth + 1); };
  const auto scaled = [&](const Expr& part, std::optional<double> factor) -> std::optional<Scores> {
    std::optional<Scores> scores =
        factor && *factor > 0 && std::isfinite(*factor) ? inner(part) : std::nullopt;
    if (!scores) return std::nullopt;
    scores->scale *= *factor;
    scores->softcap *= *factor;
    if (scores->bias) scores->bias = cast(*scores->bias, DType::kFloat32) * *factor;
    return scores;
  };
  switch (x.fn()) {
    case Fn::kInput: {
      const Value* value = x.value();
      if (value->uses != 1) return std::nullopt;
      std::optional<Scores> scores =
          value->from<Map>() != nullptr ? inner(opened(x)) : std::nullopt;
      if (const Op* gemm = plain_gemm(value)) scores = Scores{gemm, {value->shape}};
      if (only_regroups(value)) scores = inner(value->op->inputs[0]);
      if (!scores) return std::nullopt;
      if (only_regroups(value)) {
        if (scores->bias)
          scores->bias = b.reshape(b.map(scores->shapes.back(), *scores->bias), value->shape);
        scores->shapes.push_back(value->shape);
      }
      scores->nodes.insert(scores->nodes.end(), value->op->nodes.begin(), value->op->nodes.end());
      return scores;
    }
    case Fn::kCast: return is_float_cast(x) ? inner(x[0]) : std::nullopt;
    case Fn::kMul:
      return either_order(x, Fn::kMul, [&](const Expr& part, const Expr& factor) {
        return scaled(part, factor.as_literal());
      });
    case Fn::kDiv: return scaled(x[0], 1 / x[1].as_literal().value_or(0));
    case Fn::kTanh: {
      std::optional<Scores> scores = inner(x[0]);
      if (!scores || scores->bias || scores->causal_offset || scores->softcap != 0)
        return std::nullopt;
      scores->softcap = 1;
      return scores;
    }
    case Fn::kAdd:
      return either_order(x, Fn::kAdd, [&](const Expr& part, const Expr& term) {
        std::optional<Scores> scores = inner(part);
        if (scores) add_bias(*scores, term);
        return scores;
      });
    case Fn::kSelect: {
      const bool keeps_true = swallows(x[2]);
      const Expr& fill = x[keeps_true ? 2 : 1];
      std::optional<Scores> scores = swallows(fill) ? inner(x[keeps_true ? 1 : 2]) : std::nullopt;
      if (!scores) return std::nullopt;
      const std::optional<Size> offset =
          keeps_true && std::isinf(*fill.as_literal())
              ? match_causal(x[0], static_cast<int>(scores->shapes.back().size()))
              : std::nullopt;
      const Expr zero = literal(0, x.dtype());
      if (offset && !scores->causal_offset) {
        scores->causal_offset = offset;
      } else {
        add_bias(*scores, keeps_true ? select(x[0], zero, fill) : select(x[0], fill, zero));
      }
      return scores;
    }
    default: return std::nullopt;
  }
}

bool drops_last_column(const Value* value) {
  const auto* view = value->from<View>();
  if (view == nullptr || view->kind != View::Kind::kSlice) return false;
  Shape whole = value->shape;
  whole.back() += 1;
  return whole == value->op->inputs[0]->shape &&
         std::ranges::count(view->starts, 0) == value->rank() &&
         std::ranges::count(view->steps, 1) == value->rank();
}

/// If `scores` [B, H, M, N + 1] ends with one number for each head, gives those and leaves the
/// rest.
Value* take_sinks(Builder& b, Value*& scores) {
  const Op& join = *scores->op;
  if (join.as<Map>() == nullptr || scores->rank() != 4 || scores->uses != 1 ||
      join.inputs.size() != 2)
    return nullptr;
  Shape column = scores->shape;
  column[3] = 1;
  Shape rest = scores->shape;
  rest[3] = rest[3] - 1;
  if (join.inputs[0]->shape != rest || join.inputs[1]->shape != column ||
      join.inputs[0]->dtype != join.inputs[1]->dtype ||
      signature(*b.concat(join.inputs, 3)->op) != signature(join))
    return nullptr;
  Value* spread = join.inputs[1];
  if (const Expr x = opened(spread); is_float_cast(x) && x[0].fn() == Fn::kInput)
    spread = x[0].value();
  Value* sinks = behind_views(spread);
  if (!sinks->is_constant || product(sinks->shape) != column[1] ||
      !same_elements(spread, b.broadcast(b.reshape(sinks, {1, column[1], 1, 1}), column)))
    return nullptr;
  scores = join.inputs[0];
  return b.map({column[1]},
               cast(cast(b.reshape(sinks, {column[1]}), scores->dtype), DType::kFloat32));
}

/// The softmax whose result only `weights` reads, through casts, regroupings and a guard that turns
/// NaN into 0.
const Op* match_softmax(Value* weights, Attention& attention) {
  ZeroRows& zero_rows = attention.zero_rows;
  for (int readers = 1; weights->uses == readers;) {
    if (const auto* softmax = weights->from<Softmax>()) {
      if (softmax->zero_masked_rows) zero_rows = std::max(zero_rows, ZeroRows::kMasked);
      return softmax->log ? nullptr : weights->op;
    }
    const Expr x = opened(weights);
    const bool drops_sink = !attention.has_sinks && drops_last_column(weights);
    attention.has_sinks |= drops_sink;
    if (drops_sink || only_regroups(weights) || (is_float_cast(x) && x[0].fn() == Fn::kInput)) {
      weights = weights->op->inputs[0];
      readers = 1;
      continue;
    }
    if (x.fn() != Fn::kSelect || x[1].as_literal() != 0 || x[2].fn() != Fn::kInput) break;
    const Expr test = opened(x[0]);
    const bool test_is_apart = x[0].fn() == Fn::kInput;
    if (test.fn() != Fn::kIsNan || !same_tree(test[0], x[2]) ||
        (test_is_apart && x[0].value()->uses != 1))
      break;
    zero_rows = ZeroRows::kAllNan;
    weights = x[2].value();
    readers = test_is_apart ? 2 : 1;
  }
  return nullptr;
}

/// The same views as `x`, of what `change` makes of the value behind them.
Value* beneath_views(Builder& b, Value* x, const std::function<Value*(Value*)>& change) {
  const auto* view = x->from<View>();
  if (view == nullptr) return change(x);
  Value* before = beneath_views(b, x->op->inputs[0], change);
  return before == x->op->inputs[0] ? x : b.view(*view, before);
}

/// `x` without a constant factor, which goes into `scale`.
Value* unscaled(Value* x, double& scale) {
  const Expr element = opened(x);
  if (element.fn() != Fn::kMul && element.fn() != Fn::kDiv) return x;
  const size_t factor = element.fn() == Fn::kMul && element[0].as_literal() ? 0 : 1;
  const std::optional<double> number = element[factor].as_literal();
  if (!number || *number == 0 || !std::isfinite(*number) || element[1 - factor].fn() != Fn::kInput)
    return x;
  scale *= element.fn() == Fn::kMul ? *number : 1 / *number;
  return element[1 - factor].value();
}

/// The batch and the heads. Many files merge them for the GEMMs, and parting them again lets the
/// kernels read Q, K, V and the mask where they lie.
Shape batch_and_heads(const Scores& scores) {
  const auto four_axes = std::ranges::find(scores.shapes, 4U, &Shape::size);
  if (four_axes != scores.shapes.end()) return {(*four_axes)[0], (*four_axes)[1]};
  Value* q = scores.gemm->inputs[0];
  if (q->rank() == 2) return {1, 1};
  if (q->rank() > 4) return {product(std::span(q->shape).first(q->rank() - 3)), q->dim(-3)};
  const Layout::Axis runs = trace(q).axes[0];
  return runs.size() == 2 ? Shape{runs[0].size, runs[1].size} : Shape{1, q->dim(0)};
}

/// A GEMM's second operand, which has only two axes if all heads share it, with all of them.
Value* for_each_head(Builder& b, const Op& gemm) {
  Value* operand = gemm.inputs[1];
  Shape shape = gemm.inputs[0]->shape;
  shape.end()[-2] = operand->dim(-2);
  return b.broadcast(operand, shape);
}

/// `x` before any cast that only widens it.
Value* unwidened(Value* x) {
  const Expr element = opened(x);
  const bool widens = is_float_cast(element) && element[0].fn() == Fn::kInput &&
                      is_half_width(element[0].dtype()) && x->dtype == DType::kFloat32;
  return widens ? element[0].value() : x;
}

}  // namespace

std::optional<AttentionMatch> match_attention(Builder& b, const Op& gemm) {
  const Value& result = *gemm.outputs[0];
  if (plain_gemm(&result) == nullptr) return std::nullopt;
  Attention attention{};
  const Op* softmax = match_softmax(gemm.inputs[0], attention);
  if (softmax == nullptr) return std::nullopt;
  Value* weighed = softmax->inputs[0];
  Value* sinks = attention.has_sinks ? take_sinks(b, weighed) : nullptr;
  if (attention.has_sinks && sinks == nullptr) return std::nullopt;
  std::optional<Scores> scores = match_scores(b, weighed);
  if (!scores) return std::nullopt;
  for (const Op* part : {softmax, &gemm})
    scores->nodes.insert(scores->nodes.end(), part->nodes.begin(), part->nodes.end());
  Value* q = scores->gemm->inputs[0];
  const bool widens = is_half_width(q->dtype) && result.dtype == DType::kFloat32;
  if ((q->dtype != result.dtype && !widens) || !Attention::supports_head_size(q->dim(-1)))
    return std::nullopt;

  attention.scale = scores->scale;
  attention.softcap = scores->softcap;
  attention.causal_offset = scores->causal_offset;
  const auto take_scale = [&](Value* x) { return unscaled(x, attention.scale); };
  std::vector<Value*> inputs{
      beneath_views(b, q, take_scale),
      beneath_views(b, for_each_head(b, *scores->gemm), take_scale),
      b.move_axis(for_each_head(b, gemm), result.rank() - 2, result.rank() - 1)};
  if (widens) inputs[2] = beneath_views(b, inputs[2], unwidened);
  if (scores->bias) inputs.push_back(b.map(weighed->shape, *scores->bias));
  const Shape leading = batch_and_heads(*scores);
  for (Value*& input : inputs)
    input = b.reshape(input, {leading[0], leading[1], input->dim(-2), input->dim(-1)});
  return AttentionMatch{attention, std::move(inputs), std::move(scores->nodes), sinks};
}

void AttentionMatch::replace(Rewriter& r, const Op& gemm, Value* result) {
  const Type& type = *gemm.outputs[0];
  r.replace(gemm, r.reshape(r.transpose(r.cast(result, type.dtype), {0, 2, 1, 3}), type.shape));
}

void recognise_attention(Rewriter& r, const Op& op, const PassOptions& options) {
  std::optional<AttentionMatch> match = match_attention(r, op);
  // Only a KV cache's attention takes these: cuDNN's and packed ones do not.
  if (!match || match->attention.softcap != 0 || match->attention.has_sinks ||
      match->inputs[2]->dim(3) != match->inputs[0]->dim(3))
    return;
  const DType dtype = options.gemm_dtype(op.outputs[0]->dtype, match->nodes);
  const bool is_plain = dtype == DType::kFloat32 && options.precision == Precision::kIeee;
  if (is_plain || !Attention::supports(dtype, match->inputs[0]->dim(3)) ||
      !options.round_operands(r, std::span(match->inputs).first(3), dtype))
    return;
  AttentionMatch::replace(r, op, r.add(match->attention, match->inputs)[0]);
}

}  // namespace reprise
