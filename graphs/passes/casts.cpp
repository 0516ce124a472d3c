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

bool share_rounded_operands(Graph& graph, DType lowered) {
  const auto is_lowered_gemm = [&](const Op& op) {
    return (op.as<Gemm>() != nullptr || op.as<Conv>() != nullptr) && op.inputs[0]->dtype == lowered;
  };
  // Towards float16, only a checked cast keeps float32's range.
  const auto rounds = [&](const Op& op) {
    return only_narrows(op) && op.outputs[0]->dtype == lowered &&
           (lowered != DType::kFloat16 || op.as<Map>()->formula.checks_range());
  };
  std::set<const Value*> needed_whole;
  std::map<const Value*, Token> roundings;
  for (Value* output : graph.outputs) needed_whole.insert(behind_views(output));
  for (const Op* op : graph.live_ops()) {
    if (op->as<View>() != nullptr || is_lowered_gemm(*op)) continue;
    for (Value* input : op->inputs) {
      const Value* source = behind_views(input);
      if (rounds(*op) && source->dtype == DType::kFloat32 &&
          epilogue_of(source->op->attributes) != nullptr) {
        roundings.emplace(source, expr_of(*op).token());
      } else {
        needed_whole.insert(source);
      }
    }
  }
  // By slot, since the sweep replaces the values.
  std::map<const Op*, std::map<size_t, Token>> reads;
  for (const Op* op : graph.live_ops()) {
    for (size_t slot = 2; is_lowered_gemm(*op) && slot < op->inputs.size(); ++slot) {
      const Value* source = behind_views(op->inputs[slot]);
      if (roundings.contains(source) && !needed_whole.contains(source))
        reads[op].emplace(slot, roundings.at(source));
    }
  }
  return Rewriter::sweep(graph, [&](Rewriter& r, const Op& op) {
    if (!reads.contains(&op)) return;
    Expr epilogue = epilogue_expr(op);
    for (const auto& [slot, rounding] : reads.at(&op)) {
      Value* input = op.inputs[slot];
      Value* rounded = same_view_of(r, r.map(Expr(rounding, {behind_views(input)})), input);
      epilogue = substitute(epilogue, input, cast(rounded, input->dtype));
    }
    r.replace(op, with_epilogue(r, op, epilogue)[0]);
  });
}

}  // namespace reprise
