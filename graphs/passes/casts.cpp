// Rules for the casts that a lower precision puts around GEMMs and attention.
#include "graphs/passes/inlining.h"
#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

bool only_narrows(const Op& op) {
  if (op.as<Map>() == nullptr) return false;
  const Expr element = expr_of(op);
  return is_float_cast(element) && element[0].fn() == Fn::kInput &&
         size_of(element.dtype()) < size_of(element[0].dtype());
}

/// The views that lead to `value`, taken of `base` instead.
Value* same_view_of(Builder& b, Value* base, const Value* value) {
  const auto* view = value->from<View>();
  return view == nullptr ? base : b.view(*view, same_view_of(b, base, value->op->inputs[0]));
}

}  // namespace

void drop_round_trip(Rewriter& r, const Op& op) {
  if (op.as<Map>() == nullptr) return;
  const Expr element = expr_of(op);
  if (!is_float_cast(element) || !is_float_cast(element[0])) return;
  const Expr& source = element[0][0];
  if (source.fn() == Fn::kInput && source.dtype() == element.dtype() &&
      size_of(element[0].dtype()) > size_of(source.dtype()))
    r.replace(op, source.value());
}

bool narrow_at_source(Graph& graph) {
  // For each value, the dtypes in which its readers want it.
  std::map<const Value*, std::set<DType>> wanted;
  for (Value* output : graph.outputs) wanted[behind_views(output)].insert(output->dtype);
  for (const Op* op : graph.live_ops()) {
    if (op->as<View>() != nullptr) continue;
    for (Value* input : op->inputs)
      wanted[behind_views(input)].insert((only_narrows(*op) ? op->outputs[0] : input)->dtype);
  }
  std::map<std::pair<Value*, std::string>, Value*> narrowed;
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (!only_narrows(op) || op.inputs[0]->from<View>() == nullptr) return;
    Value* source = behind_views(op.inputs[0]);
    if (epilogue_of(source->op->attributes) == nullptr || wanted[source].size() != 1) return;
    const Token narrowing = expr_of(op).token();  // which may be a checked one
    Value*& whole = narrowed[{source, to_string(narrowing)}];
    if (whole == nullptr) whole = r.map(Expr(narrowing, {source}));
    r.replace(op, same_view_of(r, whole, op.inputs[0]));
  });
}

}  // namespace reprise
