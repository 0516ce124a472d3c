#include "graphs/passes/cached_attention.h"

#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

/// Whether an input or a lookup reads only the head that is being made.
bool reads_own_head(const Expr& read, const Shape& shape) {
  if (read.value()->shape != shape) return false;
  for (int axis = 0; axis < 3 && read.fn() == Fn::kLookup; ++axis) {
    if (!same_tree(read[axis], shape[axis] == 1 ? integer_literal(0) : position(axis)))
      return false;
  }
  return true;
}

/// Has `element` do the work of the norm that makes `heads`, if that is an RmsNorm of each head.
bool take_norm(Builder& b, Value* heads, const Shape& shape, Expr& element, Expr& summand) {
  const Value* base = behind_views(heads);
  const auto* norm = base->from<Norm>();
  if (norm == nullptr || norm->centred || base->op->outputs.size() > 1 ||
      base->dim(-1) != shape[3] || norm->prologue.dtype() == DType::kFloat64 ||
      norm->prologue.can_fault() || norm->epilogue.can_fault())
    return false;
  const auto reads_heads = [&](const Expr& node) { return node.value() == heads; };
  for (const Expr& node : nodes_of(element)) {
    if (reads_heads(node) && !reads_own_head(node, shape)) return false;
  }

  const Expr x = cast(to_expr(norm->prologue, base->op->inputs), DType::kFloat32);
  const Expr variance = core(DType::kFloat32) / static_cast<double>(shape[3].hint());
  const Expr scale = 1.0 / call(Fn::kSqrt, {variance + norm->epsilon});
  const Expr whole = transform(epilogue_expr(*base->op), [&](const Expr& node) {
    return node.fn() == Fn::kCore ? unrounded_product(x, scale, node.dtype()) : node;
  });
  const std::optional<Expr> column = through_views(b, heads, position(base->rank() - 1));
  const std::optional<Expr> normalised = through_views(b, heads, whole);
  const std::optional<Expr> square = through_views(b, heads, x * x);
  if (!column || !same_tree(*column, position(3)) || !normalised || !square) return false;

  const Expr fused = transform(element, [&](const Expr& node) {
    if (!reads_heads(node)) return node;
    return node.fn() == Fn::kLookup ? at_indices(*normalised, node.arguments()) : *normalised;
  });
  if (!is_modest(fused)) return false;
  element = fused;
  summand = *square;
  return true;
}

}  // namespace

CachedAttentionParts CachedAttentionParts::of(const Op& op) {
  const CachedAttention& cached = *op.as<CachedAttention>();
  const auto operands = op.inputs.begin();
  return {cached,
          {operands, operands + cached.sinks_slot()},
          {to_expr(cached.queries, op.inputs), to_expr(cached.keys, op.inputs),
           to_expr(cached.values, op.inputs)},
          cached.has_sinks ? op.inputs[cached.sinks_slot()] : nullptr,
          {to_expr(cached.query_summands, op.inputs), to_expr(cached.key_summands, op.inputs)}};
}

Value* CachedAttentionParts::build(Builder& b) const {
  CachedAttention cached = attributes;
  std::vector<Value*> inputs = operands;
  const Shape fresh = cached.appended_shape();
  cached.has_bias = operands.size() > CachedAttention::kBias;
  cached.has_sinks = sinks != nullptr;
  if (cached.has_sinks) inputs.push_back(sinks);
  cached.queries = to_formula(b.bind(cached.shape, elements[0]), inputs);
  cached.keys = to_formula(b.bind(fresh, elements[1]), inputs);
  cached.values = to_formula(b.bind(fresh, elements[2]), inputs);
  cached.query_summands = to_formula(b.bind(cached.shape, summands[0]), inputs);
  cached.key_summands = to_formula(b.bind(fresh, summands[1]), inputs);
  return b.add(std::move(cached), std::move(inputs))[0];
}

void fuse_heads(Rewriter& r, const Op& op) {
  if (op.as<CachedAttention>() == nullptr) return;
  CachedAttentionParts parts = CachedAttentionParts::of(op);
  for (Expr& element : parts.elements) {
    if (element.fn() == Fn::kInput && is_private(element.value()))
      element = formula_behind(r, element.value()).value_or(element);
  }
  r.replace(op, parts.build(r));
}

void fuse_head_norms(Rewriter& r, const Op& op) {
  const auto* cached = op.as<CachedAttention>();
  if (cached == nullptr || !cached->can_sum_heads()) return;
  CachedAttentionParts parts = CachedAttentionParts::of(op);
  const std::array shapes{cached->shape, cached->appended_shape()};
  bool changed = false;
  for (const int side : {0, 1}) {
    const std::vector<Expr> nodes = nodes_of(parts.elements[side]);
    if (std::ranges::count(nodes, Fn::kCore, &Expr::fn) > 0) continue;
    changed |= std::ranges::any_of(nodes, [&](const Expr& node) {
      return node.value() != nullptr &&
             take_norm(r, node.value(), shapes[side], parts.elements[side], parts.summands[side]);
    });
  }
  if (changed) r.replace(op, parts.build(r));
}

}  // namespace reprise
