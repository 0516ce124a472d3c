#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"

namespace reprise {

void drop_whole_scatter(Rewriter& r, const Op& op) {
  const auto* scatter = op.as<Scatter>();
  if (scatter == nullptr || scatter->merge || op.inputs[2]->shape != op.inputs[0]->shape) return;
  const std::optional<Expr> targets = formula_behind(r, op.inputs[1]);
  if (!targets) return;
  const Expr row = position(1);
  const Expr rows = size_expr(op.inputs[0]->dim(1));
  const Expr plain = transform(*targets, [&](const Expr& x) {
    const bool is_in_range =
        x.fn() == Fn::kCheckedIndex && same_tree(x[0], row) && same_tree(x[1], rows);
    const bool is_zero = x.fn() == Fn::kMul && x[0].as_literal() == 0 && x[1].fn() == Fn::kSize;
    return is_in_range || is_zero ? x[0] : x;
  });
  if (same_tree(plain, row)) r.replace(op, op.inputs[2]);
}

}  // namespace reprise
