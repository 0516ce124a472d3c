// Rules that move maps into the epilogues and prologues of other primitives.
#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

bool has_epilogue(const Value* value) { return epilogue_of(value->op->attributes) != nullptr; }

/// The input whose layout a map should follow: a GEMM's or a norm's result if there is one, else
/// the first that is neither constant nor broadcast.
Value* leading_input(const Op& map) {
  Value* leader = nullptr;
  for (Value* input : map.inputs) {
    const Layout layout = trace(input);
    if (layout.base->is_constant || layout.has_broadcast()) continue;
    if (has_epilogue(layout.base)) return input;
    if (leader == nullptr) leader = input;
  }
  return leader;
}

std::optional<View> inverse_of(const Op& op) {
  const View& view = *op.as<View>();
  View inverse{view.kind, op.inputs[0]->shape, view.axes};
  for (int axis = 0; axis < std::ssize(view.axes); ++axis) inverse.axes[view.axes[axis]] = axis;
  const bool invertible = view.kind == View::Kind::kTranspose || view.kind == View::Kind::kReshape;
  return invertible ? std::optional(inverse) : std::nullopt;
}

}  // namespace

void sink_views(Rewriter& r, const Op& op) {
  const auto* map = op.as<Map>();
  Value* leader = map != nullptr && is_elementwise(map->formula) ? leading_input(op) : nullptr;
  if (leader == nullptr) return;
  // A transpose is always worth passing, so that neighbouring convolutions stay channels last. A
  // reshape only leads somewhere if the map can then become an epilogue.
  const bool fusable = has_epilogue(behind_views(leader)) && is_private(leader);
  std::vector<Value*> inputs = op.inputs;
  std::vector<const View*> passed;
  for (; leader->from<View>() != nullptr; leader = leader->op->inputs[0]) {
    const std::optional<View> inverse = inverse_of(*leader->op);
    if (!inverse || (inverse->kind == View::Kind::kReshape && !fusable)) break;
    std::vector<Value*> moved;
    moved.reserve(inputs.size());
    for (Value* input : inputs)
      moved.push_back(input == leader ? leader->op->inputs[0] : r.view(*inverse, input));
    if (!std::ranges::all_of(moved, is_addressable)) break;
    inputs = moved;
    passed.push_back(leader->from<View>());
  }
  if (passed.empty()) return;
  Value* result = r.map(leader->shape, to_expr(map->formula, inputs));
  for (size_t index = passed.size(); index-- > 0;) result = r.view(*passed[index], result);
  r.replace(op, result);
}

void fuse_epilogue(Rewriter& r, const Op& op) {
  const auto* map = op.as<Map>();
  if (map == nullptr || !is_elementwise(map->formula)) return;
  for (Value* input : op.inputs) {
    const Op& source = *input->op;
    if (!has_epilogue(input) || input->uses != 1 || source.outputs.size() != 1 ||
        !is_float(source.inputs[0]->dtype))
      continue;
    if (input->is_constant && !op.outputs[0]->is_constant) continue;
    // A norm may later give a second result, which nothing that it reads may depend on.
    const auto is_fixed = [&](Value* other) {
      return other == input || behind_views(other)->is_constant;
    };
    if (source.as<Norm>() != nullptr && !std::ranges::all_of(op.inputs, is_fixed)) continue;
    const Expr epilogue = substitute(expr_of(op), input, epilogue_expr(source));
    if (!is_modest(epilogue) || !std::ranges::count(nodes_of(epilogue), Fn::kCore, &Expr::fn))
      continue;
    return r.replace(op, with_epilogue(r, source, epilogue)[0]);
  }
}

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
