#include "graphs/passes/statistics.h"

#include "graphs/passes/inlining.h"
#include "ops/primitives/view/layout.h"

namespace reprise {

Expr opened_through_views(Builder& b, const Expr& x) {
  return x.fn() == Fn::kInput ? formula_behind(b, x.value()).value_or(x) : x;
}

std::optional<Statistic> match_statistic(Builder& b, const Expr& x, Folding kind) {
  if (x.fn() != Fn::kInput) return std::nullopt;
  const Layout layout = trace(x.value());
  const auto* reduce = layout.base->from<Reduce>();
  if (reduce == nullptr || reduce->kind != kind) return std::nullopt;
  Value* rows = layout.base->op->inputs[0];
  if (rows->rank() != x.value()->rank()) return std::nullopt;
  for (int axis = rows->rank(); axis-- > 0;) {
    Layout others = layout;
    others.axes.erase(others.axes.begin() + axis);
    if (!layout.is_constant_along(axis) || !others.is_whole()) continue;
    Value* source = b.move_axis(rows, rows->rank() - 1, axis);
    if (hints(source->shape) == hints(x.value()->shape) &&
        b.guards.equal(source->shape, x.value()->shape))
      return Statistic{source, axis};
  }
  return std::nullopt;
}

}  // namespace reprise
