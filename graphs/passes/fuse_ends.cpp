// Rules that move maps into the epilogues and prologues of other primitives.
#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"

namespace reprise {
namespace {

bool has_epilogue(const Value* value) { return epilogue_of(value->op->attributes) != nullptr; }

void move_into_epilogue(Rewriter& r, const Op& op, bool prologues_are_done) {
  const auto* map = op.as<Map>();
  if (map == nullptr || !is_elementwise(map->formula)) return;
  for (Value* input : op.inputs) {
    const Op& source = *input->op;
    if (!has_epilogue(input) || input->uses != 1 || source.outputs.size() != 1) continue;
    if (const DType dtype = source.inputs[0]->dtype; !is_float(dtype) && !is_quantised(dtype))
      continue;
    if (input->is_constant && !op.outputs[0]->is_constant) continue;
    // A norm may later give a second result, which nothing that it reads may depend on.
    const auto is_fixed = [&](Value* other) {
      return other == input || behind_views(other)->is_constant;
    };
    if (source.as<Norm>() != nullptr && !prologues_are_done &&
        !std::ranges::all_of(op.inputs, is_fixed))
      continue;
    const Expr epilogue = substitute(expr_of(op), input, epilogue_expr(source));
    if (!is_modest(epilogue) || !std::ranges::count(nodes_of(epilogue), Fn::kCore, &Expr::fn))
      continue;
    return r.replace(op, with_epilogue(r, source, epilogue)[0]);
  }
}

}  // namespace

void fuse_epilogue(Rewriter& r, const Op& op) { move_into_epilogue(r, op, false); }
void fuse_last_epilogues(Rewriter& r, const Op& op) { move_into_epilogue(r, op, true); }

void fuse_prologue(Rewriter& r, const Op& op) {
  const auto* norm = op.as<Norm>();
  if (norm == nullptr || !norm->prologue.is_identity()) return;
  Value* x = op.inputs[0];
  if (x->from<Map>() == nullptr || x->is_constant || x->op->inputs.empty()) return;
  Norm fused = *norm;
  std::vector<Value*> inputs;
  fused.prologue = to_formula(expr_of(*x->op), inputs);
  fused.epilogue = to_formula(epilogue_expr(op), inputs);
  fused.keeps_input = x->uses > 1;
  const std::vector<Value*> results = r.add(fused, inputs);
  r.replace(op, results[0]);
  if (fused.keeps_input) {
    results[0]->op->nodes.insert(results[0]->op->nodes.begin(), x->op->nodes.begin(),
                                 x->op->nodes.end());
    r.replace(x, results[1]);
  }
}

}  // namespace reprise
