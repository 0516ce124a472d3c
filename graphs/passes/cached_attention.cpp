#include "graphs/passes/cached_attention.h"

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"

namespace reprise {

CachedAttentionParts CachedAttentionParts::of(const Op& op) {
  const CachedAttention& cached = *op.as<CachedAttention>();
  const auto operands = op.inputs.begin();
  return {cached,
          {operands, operands + cached.sinks_slot()},
          {to_expr(cached.queries, op.inputs), to_expr(cached.keys, op.inputs),
           to_expr(cached.values, op.inputs)},
          cached.has_sinks ? op.inputs[cached.sinks_slot()] : nullptr};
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

}  // namespace reprise
