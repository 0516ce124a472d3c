#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

/// Whether `x` is 0, 1, 2 and so on along the last of `rank` axes.
bool counts_classes(Builder& b, const Expr& x, int rank) {
  if (x.fn() == Fn::kIndex) return x.token().integer == rank - 1;
  Value* vector = x.fn() == Fn::kInput ? as_constant_vector(b, x.value()) : nullptr;
  if (vector == nullptr || !trace(vector).is_whole()) return false;
  const auto* weight = trace(vector).base->from<Weight>();
  if (weight == nullptr) return false;
  const Tensor classes = weight->constant->make();
  for (int64_t index = 0; index < classes.count(); ++index) {
    if (classes.integer_at(index) != index) return false;
  }
  return true;
}

/// `x` for each row, if it is the same all along the row.
std::optional<Expr> by_row(Builder& b, const Expr& x, int rank) {
  bool is_uniform = true;
  const Expr narrowed = transform(x, [&](const Expr& node) -> Expr {
    is_uniform &= node.fn() != Fn::kIndex;
    if (node.fn() != Fn::kInput) return node;
    is_uniform &= trace(node.value()).is_constant_along(rank - 1);
    return b.slice(node.value(), rank - 1, 0, 1);
  });
  return is_uniform ? std::optional(narrowed) : std::nullopt;
}

}  // namespace

void recognise_one_hot(Rewriter& r, const Op& op) {
  if (op.as<Gemm>() == nullptr || op.inputs[1]->rank() != 2) return;
  const int rank = op.inputs[0]->rank();
  const Expr a = opened(op.inputs[0]);
  const bool is_flag = (a.fn() == Fn::kCast && a[0].dtype() == DType::kBool) ||
                       (a.fn() == Fn::kSelect && a[1].as_literal() == 1 && a[2].as_literal() == 0);
  if (!is_flag || !op.as<Gemm>()->epilogue.is_identity()) return;
  const std::optional<Expr> chosen =
      either_order(opened(a[0]), Fn::kEqual, [&](const Expr& index, const Expr& classes) {
        const bool fits = is_integer(index.dtype()) && counts_classes(r, classes, rank);
        return fits ? by_row(r, index, rank) : std::nullopt;
      });
  if (!chosen) return;
  const Expr k = cast(*chosen, DType::kInt64);
  const Expr is_class = (0.0 <= k) & (k < size_expr(op.inputs[0]->dim(-1)));
  const Expr weight = lookup(op.inputs[1], {position(rank - 1), k});
  r.replace(op, r.map(op.outputs[0]->shape, select(is_class, weight, literal(0, weight.dtype()))));
}

}  // namespace reprise
