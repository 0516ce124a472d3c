// A launch costs as much as millions of operations, so a small map is better computed again by each
// of its readers than stored for them.
#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/ir/shifted_read.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

/// Roughly, in instructions.
int64_t cost_of(const Token& term) {
  switch (term.fn) {
    case Fn::kLiteral:
    case Fn::kSize:
    case Fn::kIndex: return 0;
    case Fn::kInput:
    case Fn::kCast:
    case Fn::kSelect:
    case Fn::kAdd:
    case Fn::kSub:
    case Fn::kMul:
    case Fn::kNeg:
    case Fn::kAbs:
    case Fn::kMin:
    case Fn::kMax:
    case Fn::kAnd:
    case Fn::kOr:
    case Fn::kLess:
    case Fn::kLessEqual:
    case Fn::kEqual: return 1;
    case Fn::kLookup: return 4;
    default: return 8;
  }
}

/// Not so a KV cache and the step that is appended to it.
bool grow_alike(const Shape& a, const Shape& b) {
  const auto dynamic_part = [](Shape shape) {
    std::erase_if(shape, std::mem_fn(&Size::is_constant));
    return product(shape);
  };
  return dynamic_part(a) == dynamic_part(b);
}

struct Read {
  const Op* op;  // null for an output of the graph
  Value* value;
};

/// How many elements of the source the reader would compute, if it can take the formula.
std::optional<int64_t> elements_computed(Builder& b, const Read& read, int64_t cost) {
  // These bound the harm in a request that is far larger than the one at hand.
  constexpr int64_t kMostCostInEpilogue = 3;
  constexpr int64_t kMostCostIfRepeated = 32;
  constexpr int64_t kMostCost = 128;
  if (read.op == nullptr) return std::nullopt;
  const Op& op = *read.op;
  const int64_t elements = b.graph.typical(product(op.outputs[0]->shape));
  const bool is_spread = trace(read.value).has_broadcast();
  if (op.as<Gemm>() != nullptr || op.as<Conv>() != nullptr) {
    const bool fits = is_spread && cost <= kMostCostInEpilogue && read.value != op.inputs[0] &&
                      read.value != op.inputs[1] &&
                      is_elementwise(behind_views(read.value)->from<Map>()->formula);
    return fits && formula_behind(b, read.value) ? std::optional(elements) : std::nullopt;
  }
  if (op.as<Map>() == nullptr || cost > kMostCost) return std::nullopt;
  int64_t reads = 0;
  bool repeats = is_spread || !grow_alike(op.outputs[0]->shape, read.value->shape);
  for (const Expr& node : nodes_of(expr_of(op))) {
    if (node.value() != read.value) continue;
    ++reads;
    repeats |= node.fn() == Fn::kLookup && !as_shifted_read(node, op.outputs[0]->rank());
  }
  if ((repeats && cost > kMostCostIfRepeated) || !formula_behind(b, read.value))
    return std::nullopt;
  return reads * elements;
}

bool is_worth_recomputing(Builder& b, const Op& source, std::span<const Read> reads) {
  constexpr double kWorkOfLaunch = 1 << 24;
  constexpr int64_t kLanes = 4;
  constexpr size_t kMostReads = 4;
  const Formula& formula = source.as<Map>()->formula;
  if (source.outputs[0]->is_constant || formula.can_fault() || formula.checks_range() ||
      reads.size() > kMostReads)
    return false;
  int64_t cost = 0;
  for (const Token& term : formula.terms) cost += cost_of(term);
  if (product(source.outputs[0]->shape) == 1) cost /= kLanes;  // a thread computes it only once
  auto more_elements = -static_cast<double>(b.graph.typical(product(source.outputs[0]->shape)));
  for (const Read& read : reads) {
    const std::optional<int64_t> elements = elements_computed(b, read, cost);
    if (!elements) return false;
    more_elements += static_cast<double>(*elements);
  }
  return more_elements * static_cast<double>(cost) <= kWorkOfLaunch;
}

/// All readers must get the same bits, or x - min(x) could be negative. So no product may be fused
/// into the sum that takes it, nor may the last product of a function.
void round_products(Formula& formula) {
  for (Formula::Term& term : formula.terms) {
    const bool may_multiply = term.fn == Fn::kMul || term.fn == Fn::kDiv || term.fn == Fn::kPow ||
                              (term.fn >= Fn::kSqrt && term.fn <= Fn::kGelu);
    if (may_multiply && is_float(term.dtype)) term.integer = 1;
  }
}

}  // namespace

bool recompute_small_maps(Graph& graph) {
  const std::vector<Op*> ops = graph.live_ops();
  std::unordered_map<const Value*, std::vector<Read>> reads;
  for (Value* output : graph.outputs) reads[behind_views(output)].push_back({nullptr, output});
  for (const Op* op : ops) {
    if (op->as<View>() != nullptr) continue;
    for (Value* input : op->inputs) reads[behind_views(input)].push_back({op, input});
  }
  Builder b(graph);
  std::unordered_set<const Value*> chosen;
  const auto is_chosen = [&](Value* input) { return chosen.contains(behind_views(input)); };
  for (Op* op : ops) {
    // A map that is about to grow is weighed in the next round.
    if (op->as<Map>() == nullptr || std::ranges::any_of(op->inputs, is_chosen) ||
        !is_worth_recomputing(b, *op, reads[op->outputs[0]]))
      continue;
    chosen.insert(op->outputs[0]);
    if (reads[op->outputs[0]].size() > 1) round_products(std::get<Map>(op->attributes).formula);
  }
  if (chosen.empty()) return false;
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (op.as<View>() != nullptr || std::ranges::none_of(op.inputs, is_chosen)) return;
    if (op.as<Map>() != nullptr)
      return inline_inputs(r, op, [&](const Op&, Value* x, bool) { return is_chosen(x); });
    const Expr epilogue = transform(epilogue_expr(op), [&](const Expr& node) {
      const bool takes = node.fn() == Fn::kInput && is_chosen(node.value());
      return takes ? formula_behind(r, node.value()).value_or(node) : node;
    });
    if (is_modest(epilogue)) r.replace(op, with_epilogue(r, op, epilogue)[0]);
  });
}

}  // namespace reprise
