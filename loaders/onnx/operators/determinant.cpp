// Gaussian elimination with partial pivoting, one column to a step.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// Takes the first column out of matrices [batch, n, n], with the row of its largest element.
/// Gives what is left of them, and the factor that the determinant has lost.
std::pair<Value*, Value*> eliminate(Builder& b, Value* matrices) {
  const Size& batch = matrices->dim(0);
  const Size left = matrices->dim(1) - 1;
  const Expr first = integer_literal(0);
  const auto at = [&](const Expr& row, const Expr& column) {
    return lookup(matrices, {position(0), row, column});
  };
  Value* sizes = b.map(of(Fn::kAbs, b.slice(matrices, 2, 0, 1)));
  const Expr best = b.reduce({Folding::kArgMax}, sizes, {1}, true);
  const Expr pivot = at(best, first);
  Value* factor = b.map({batch, 1, 1}, select(equals(best, 0.0), pivot, -pivot));

  const Expr row = select(equals(position(1) + 1.0, best), first, position(1) + 1.0);
  const Expr column = position(2) + 1.0;
  const Expr ratio = where(!equals(pivot, 0.0), at(row, first) / pivot);
  return {b.map({batch, left, left}, at(row, column) - ratio * at(best, column)), factor};
}

Results determinant(Import& in) {
  Builder& b = in.b;
  Value* x = in.float_input(0);
  expect(x->rank() >= 2, "the input must have rank 2 or more, not {}", x->rank());
  require(in.guards.equal(x->dim(-1), x->dim(-2)), Status::kBadRequest,
          "the shape {} is not that of square matrices", hints(x->shape));
  const Shape shape(x->shape.begin(), x->shape.end() - 2);
  if (in.guards.equal(product(x->shape), 0)) return b.fill(shape, literal(1, x->dtype));
  const int64_t order = in.unrolled_steps(x->dim(-1));
  // In float64, so that no partial product overflows.
  Value* rest = b.reshape(b.cast(x, DType::kFloat64), {product(shape), order, order});
  Expr result = literal(1, DType::kFloat64);
  for (int64_t step = 1; step < order; ++step) {
    const auto [smaller, factor] = eliminate(b, rest);
    rest = smaller;
    result = b.map(result * factor);
  }
  return b.reshape(b.map(cast(result * rest, x->dtype)), shape);
}

}  // namespace

OperatorTable determinant_operators() { return {{"Det", 11, 1, 1, determinant}}; }

}  // namespace reprise
