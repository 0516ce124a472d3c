#include "ops/ir/evaluator.h"

#include <algorithm>
#include <unordered_set>

#include "ops/ir/stages.h"
#include "ops/primitives/cpu.h"
#include "ops/primitives/view/layout.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

bool could_hold_sizes(const Value* value) {
  constexpr int64_t kMostElements = 64;
  const DType dtype = value->dtype;
  return (dtype == DType::kInt64 || dtype == DType::kInt32 || dtype == DType::kBool) &&
         is_static(value->shape) && product(value->shape).hint() <= kMostElements;
}

Shape elements_of(const Tensor& tensor) {
  Shape elements;
  for (int64_t index = 0; index < tensor.count(); ++index)
    elements.emplace_back(tensor.integer_at(index));
  return elements;
}

/// The integers that an earlier stage has made, if `value` is a view of a fixed number of them. A
/// loop may be taking one after another, and to read all at once saves it a stage for each.
Value* table_behind(Value* value, const Stages& stages, const Guards& guards) {
  constexpr int64_t kMostElements = 4096;
  Value* base = trace(value).base;
  const auto* input = base->from<Input>();
  const Size count = guards.simplified(product(base->shape));
  const bool is_table = base != value && could_hold_sizes(value) && input != nullptr &&
                        stages.is_carried(*input) && count.is_constant() &&
                        count.hint() <= kMostElements;
  return is_table ? base : nullptr;
}

std::optional<Size> apply(const Token& token, const Shape& x, Guards& guards) {
  const auto flag = [](bool holds) { return Size(holds ? 1 : 0); };
  switch (token.fn) {
    case Fn::kCast: return token.dtype == DType::kBool ? flag(!guards.equal(x[0], 0)) : x[0];
    case Fn::kNeg: return 0 - x[0];
    case Fn::kAbs: return guards.less(x[0], 0) ? 0 - x[0] : x[0];
    case Fn::kAdd: return x[0] + x[1];
    case Fn::kSub: return x[0] - x[1];
    case Fn::kMul: return x[0] * x[1];
    case Fn::kMin: return guards.min(x[0], x[1]);
    case Fn::kMax: return guards.max(x[0], x[1]);
    case Fn::kEqual: return flag(guards.equal(x[0], x[1]));
    case Fn::kLess: return flag(guards.less(x[0], x[1]));
    case Fn::kLessEqual: return flag(!guards.less(x[1], x[0]));
    case Fn::kAnd: return guards.fix(x[0]) & guards.fix(x[1]);
    case Fn::kOr: return guards.fix(x[0]) | guards.fix(x[1]);
    case Fn::kCheckedDivisor: return guards.equal(x[0], 0) ? std::nullopt : std::optional(x[0]);
    case Fn::kMod: return x[0] - floor_div(x[0], x[1]) * x[1];
    case Fn::kDiv:
      if (guards.less(x[0], 0) || guards.less(x[1], 0)) return std::nullopt;
      return floor_div(x[0], x[1]);
    case Fn::kCheckedIndex: {
      Fault fault = kNoFault;
      const int64_t index = fn::checked_index(guards.fix(x[0]), guards.fix(x[1]), fault);
      return fault == kNoFault ? std::optional<Size>(index) : std::nullopt;
    }
    default: return std::nullopt;
  }
}

constexpr int64_t kMostFoldedElements = int64_t{1} << 26;

/// Lowering cannot be cancelled, so what it computes itself must be quick.
bool is_quick_to_compute(std::span<Op* const> ops) {
  int64_t elements = 0;
  for (const Op* op : ops) {
    for (const Value* output : op->outputs) elements += product(output->shape).hint();
    if (elements > kMostFoldedElements) return false;
  }
  return true;
}

}  // namespace

const std::optional<Shape>& Evaluator::try_sizes(Value* value) {
  const auto settled = [&](const Value* v) { return known_.contains(v) || !could_hold_sizes(v); };
  for (const Op* op : ops_behind({&value, 1}, settled)) {
    for (Value* output : op->outputs) {
      if (settled(output)) continue;
      // Deriving starts from what is known, whereas computing starts from the weights again.
      std::optional<Shape> elements = derive(output);
      if (!elements && output->is_constant && is_worth_computing(output))
        elements = elements_of(compute(output));
      known_[output] = std::move(elements);
    }
  }
  return known_[value];
}

// Nothing needs the value yet. With no allowance, a long chain of constants would be computed again
// for each of its links.
bool Evaluator::is_worth_computing(Value* value) {
  constexpr int64_t kOpsForEachValue = 16;
  if ((spare_ops_ += kOpsForEachValue) <= 0) return false;
  const std::vector<Op*> ops = ops_behind({&value, 1});
  spare_ops_ -= std::ssize(ops);
  return is_quick_to_compute(ops);
}

std::optional<Shape> Evaluator::derive(Value* value) {
  if (product(value->shape) == 0) return Shape{};
  if (const auto* weight = value->from<Weight>()) return elements_of(weight->constant->make());
  if (value->from<View>() != nullptr) return derive_view(value);
  const auto* map = value->from<Map>();
  constexpr size_t kMostTerms = 256;
  if (map == nullptr || map->formula.terms.size() > kMostTerms) return std::nullopt;
  Shape elements;
  for (int64_t element = 0; element < product(value->shape).hint(); ++element) {
    const std::optional<Size> size = derive_term(*value->op, map->formula.terms.back(), element);
    if (!size) return std::nullopt;
    elements.push_back(*size);
  }
  return elements;
}

std::optional<Shape> Evaluator::derive_view(Value* value) {
  const Layout layout = trace(value);
  const std::optional<Shape>& base = known_[layout.base];
  if (!base) return std::nullopt;
  Strided walk{};
  for (const Layout::Run& run : layout.runs(0, layout.axes.size())) {
    walk.shape.push_back(graph_.guards.fix(run.size));
    walk.strides.push_back(graph_.guards.fix(run.stride));
  }
  Shape elements;
  for (int64_t element = 0; element < walk.count(); ++element) {
    elements.push_back(
        base->at(graph_.guards.fix(layout.offset) + walk.offset_of(element, walk.shape.size())));
  }
  return elements;
}

std::optional<Size> Evaluator::derive_term(const Op& map, const Formula::Term& term,
                                           int64_t element) {
  const auto argument = [&](size_t index) {
    return derive_term(map, map.as<Map>()->formula.terms[term.arguments[index]], element);
  };
  if (term.dtype != DType::kInt64 && term.dtype != DType::kInt32 && term.dtype != DType::kBool)
    return std::nullopt;
  if (term.fn == Fn::kLiteral) return term.integer;
  if (term.fn == Fn::kSize) return term.size;
  if (term.fn == Fn::kIndex) {
    const Dims shape = hints(map.outputs[0]->shape);
    return element / dense_strides(shape)[term.integer] % shape[term.integer];
  }
  if (term.fn == Fn::kSelect) {
    const std::optional<Size> condition = argument(0);
    return condition ? argument(graph_.guards.equal(*condition, 0) ? 2 : 1) : std::nullopt;
  }
  Shape x;
  for (size_t index = 0; index < term.arguments.size(); ++index) {
    const std::optional<Size> size = argument(index);
    // Larger values, such as Slice's "to the end", may wrap; the kernels know how.
    constexpr int64_t kLargest = int64_t{1} << 31;
    if (!size || (term.fn > Fn::kLookup && (size->hint() >= kLargest || size->hint() < -kLargest)))
      return std::nullopt;
    x.push_back(*size);
  }
  if (term.fn == Fn::kInput || term.fn == Fn::kLookup) {
    const Value* source = map.inputs[term.integer];
    const std::optional<Shape>& elements = known_[source];
    if (!elements) return std::nullopt;
    if (term.fn == Fn::kInput) return elements->at(element);
    int64_t offset = 0;
    for (size_t axis = 0; axis < x.size(); ++axis) {
      const int64_t index = graph_.guards.fix(x[axis]);
      if (index < 0 || index >= source->shape[axis].hint()) return 0;
      offset = offset * source->shape[axis].hint() + index;
    }
    return elements->at(offset);
  }
  const std::optional<Size> result = apply(term, x, graph_.guards);
  const bool wraps =
      result && term.dtype == DType::kInt32 &&
      (graph_.guards.less(INT32_MAX, *result) || graph_.guards.less(*result, INT32_MIN));
  return wraps ? std::nullopt : result;
}

// Each value of a shape input makes a variant, so it must be a setting rather than data: a few
// elements, which only maps and views lead from.
bool Evaluator::follows_shape_inputs(Value* value, int64_t most_elements, bool by_floats) {
  std::unordered_set<const Value*> followers;
  for (const Op* op : ops_behind({&value, 1}, std::mem_fn(&Value::is_constant))) {
    if (op->as<Enter>() != nullptr || op->as<If>() != nullptr) return false;
    const auto* map = op->as<Map>();
    if (map != nullptr && map->formula.contains(Fn::kPhilox)) return false;
    const auto* input = op->as<Input>();
    const auto follows_shape_inputs = [&](const Value* source) {
      return followers.contains(source);
    };
    if (input == nullptr && std::ranges::none_of(op->inputs, follows_shape_inputs)) continue;
    if (!by_floats && is_float(op->outputs[0]->dtype)) return false;
    if (input == nullptr && map == nullptr && op->as<View>() == nullptr) return false;
    if (input != nullptr &&
        (stages.is_carried(*input) || graph_.guards.less(most_elements, product(input->shape))))
      return false;
    followers.insert(op->outputs[0]);
  }
  // Nor should a size that was read back be fixed, as computing with it here would do. But a fill
  // has only its shape to fix, which reading it would fix too.
  const auto* map = value->from<Map>();
  const bool is_fill =
      map != nullptr && value->op->inputs.empty() && !map->formula.contains(Fn::kSize);
  return value->is_constant || is_fill || !followers.empty() || !stages.has_ended();
}

bool Evaluator::depends_on_data(Value* value) {
  constexpr int64_t kMostElements = 64;
  return !try_sizes(value) && !follows_shape_inputs(value, kMostElements, false);
}

// To read these back, rather than `value` itself, keeps what is known about its other elements, and
// gives all that use them the same symbols.
std::vector<Value*> Evaluator::first_unknowns(Value* value) {
  const auto is_settled = [&](const Value* v) { return !could_hold_sizes(v) || known_[v]; };
  std::vector<Value*> firsts;
  std::unordered_set<const Value*> seen{value};
  for (std::vector pending{value}; !pending.empty();) {
    Value* next = pending.back();
    pending.pop_back();
    const std::vector<Value*>& inputs = next->op->inputs;
    const bool follows = (next->from<Map>() != nullptr || next->from<View>() != nullptr) &&
                         could_hold_sizes(next) && std::ranges::all_of(inputs, could_hold_sizes) &&
                         !std::ranges::all_of(inputs, is_settled);
    if (!follows) {
      Value* table = table_behind(next, stages, graph_.guards);
      if (table == nullptr || seen.insert(table).second) firsts.push_back(table ? table : next);
    }
    for (Value* input : follows ? inputs : std::vector<Value*>()) {
      if (!is_settled(input) && seen.insert(input).second) pending.push_back(input);
    }
  }
  return firsts;
}

Shape Evaluator::sizes(Value* value) {
  require(!is_float(value->dtype), Status::kInvalidModel, "expected integers, not {}",
          value->dtype);
  if (product(value->shape) == 0) return {};
  constexpr int64_t kMostSizes = 1 << 16;
  require(product(value->shape).hint() <= kMostSizes, Status::kUnsupported,
          "a list of sizes has {} elements, and the limit is {}", product(value->shape).hint(),
          kMostSizes);
  while (depends_on_data(value)) {
    const std::vector<Value*> unknowns = first_unknowns(value);
    const std::vector<Shape> symbols = stages.read_back(unknowns);
    std::erase_if(known_, [](const auto& entry) { return !entry.second; });
    for (size_t index = 0; index < unknowns.size(); ++index)
      known_[unknowns[index]] = symbols[index];
  }
  const std::optional<Shape>& known = try_sizes(value);
  return known ? *known : elements_of(compute(value));
}

Tensor Evaluator::tensor(Value* value) {
  constexpr int64_t kMostElements = 1024;
  if (follows_shape_inputs(value, kMostElements, true)) return compute(value);
  const Dims shape = graph_.guards.fix(value->shape);
  if (!is_float(value->dtype))
    return Tensor::from_integers(value->dtype, shape, graph_.guards.fix(sizes(value)));
  std::vector<double> numbers;
  for (const int64_t bits : graph_.guards.fix(stages.read_back({value})[0]))
    numbers.push_back(bits_as<double>(bits));
  return Tensor::from_doubles(value->dtype, shape, numbers);
}

// On the CPU. Every size and input that the value depends on is then fixed.
Tensor Evaluator::compute(Value* value) {
  if (const auto* weight = value->from<Weight>()) return weight->constant->make();
  require(is_quick_to_compute(ops_behind({&value, 1})), Status::kUnsupported,
          "a size or setting is computed from more than {} elements", kMostFoldedElements);
  Program program = make_program({&value, 1}, nullptr);
  const auto fix = [&](Size& size) { size = graph_.guards.fix(size); };
  Tensor result(value->dtype, graph_.guards.fix(value->shape));
  std::vector<Tensor> tensors;
  for (const Buffer& buffer : program.buffers) {
    const Dims shape = graph_.guards.fix(buffer.type.shape);
    switch (buffer.kind) {
      case Buffer::Kind::kConstant: tensors.push_back(buffer.constant->make()); break;
      case Buffer::Kind::kInput: tensors.push_back(read_input_(buffer.port)); break;
      case Buffer::Kind::kOutput: tensors.push_back(result); break;
      case Buffer::Kind::kTemporary: tensors.emplace_back(buffer.type.dtype, shape); break;
    }
  }
  for (Step& step : program.steps) {
    for_each_size(step.attributes, fix);
    for (std::vector<Operand>* operands : {&step.inputs, &step.outputs}) {
      for (Operand& operand : *operands) {
        fix(operand.offset);
        std::ranges::for_each(operand.shape, fix);
        std::ranges::for_each(operand.strides, fix);
      }
    }
    run_on_cpu(step, {}, [&](int buffer) { return tensors[buffer].data(); });
  }
  return result;
}

}  // namespace reprise
