#include "loaders/onnx/compose/quantisation.h"

#include "loaders/onnx/compose/elements.h"

namespace reprise {
namespace {

/// Without the leading axes of size 1 that `x` has no room for.
Value* fitted(Builder& b, Value* parameter, const Value* x) {
  while (parameter->rank() > x->rank() && parameter->dim(0) == 1)
    parameter = b.squeeze(parameter, 0);
  return parameter;
}

}  // namespace

Expr quantised(const Expr& x, const Expr& scale, const Expr& zero_point) {
  expect(is_integer(zero_point.dtype()), "a quantised type must be an integer, not {}",
         zero_point.dtype());
  const Expr steps = of(Fn::kRound, widened(x / scale));
  const DType dtype = zero_point.dtype();
  const DType exact = size_of(dtype) > 2 ? DType::kFloat64 : steps.dtype();
  const Expr code = cast(steps + cast(zero_point, steps.dtype()), exact);
  const Expr least = cast(lowest(dtype), exact);
  // A NaN has no nearest step. The standard's reference and ONNX Runtime give the least.
  return cast(select(least <= code, minimum(code, cast(highest(dtype), exact)), least), dtype);
}

Expr dequantised(const Expr& x, const Expr& scale, const Expr& zero_point) {
  expect(is_integer(x.dtype()) || is_storage_only(x.dtype()), "{} is not a quantised type",
         x.dtype());
  expect(x.dtype() == zero_point.dtype(), "the values are {}, but their zero point is {}",
         x.dtype(), zero_point.dtype());
  const DType exact = size_of(x.dtype()) > 2 ? DType::kInt64 : DType::kFloat32;
  return cast(cast(x, exact) - cast(zero_point, exact), DType::kFloat32) *
         cast(scale, DType::kFloat32);
}

Expr zero_point(Import& in, size_t index, DType dtype) {
  return in.has_input(index) ? Expr(in.scalar(index)) : literal(0, dtype);
}

Quantised quantise_dynamically(Builder& b, Value* x) {
  // max(x) and max(-x) share their launches. Rows go first, so that a large tensor is not left to
  // one block of threads. An image most likely lies channels last, and its lines are the rows.
  const bool is_image = x->rank() > 3;
  Value* rows = is_image ? b.move_axis(x, 1, x->rank() - 1) : x;
  const auto inner = rows->shape.end() - std::min(x->rank(), is_image ? 2 : 1);
  Shape shape(rows->shape.begin(), inner);
  shape.push_back(product({inner, rows->shape.end()}));
  rows = b.reshape(rows, shape);
  shape.insert(shape.begin(), 2);
  Value* peaks = b.map(shape, select(position(0) < 1.0, rows, -Expr(rows)));
  peaks = b.reduce({Folding::kMax}, peaks, {rows->rank()}, false);
  if (peaks->rank() > 1)
    peaks = b.reduce({Folding::kMax}, peaks, axis_range(1, peaks->rank()), false);
  const auto peak = [&](int side) { return Expr(b.reshape(b.slice(peaks, 0, side, 1), {})); };
  const Expr least = minimum(-peak(1), 0.0);
  const Expr span = maximum(peak(0), 0.0) - least;
  Value* scale = b.map(select(equals(span, 0.0), literal(1, x->dtype), span / 255.0));
  Value* zero = b.map(saturated(-least / scale, DType::kUInt8));
  return {b.map(quantised(x, scale, zero)), scale, zero};
}

Value* centred(Builder& b, Value* x, Value* zero_point) {
  expect(is_integer(x->dtype) && size_of(x->dtype) == 1, "expected 8-bit integers, not {}",
         x->dtype);
  if (zero_point == nullptr) return b.cast(x, DType::kFloat64);
  expect(zero_point->dtype == x->dtype, "the values are {}, but their zero point is {}", x->dtype,
         zero_point->dtype);
  return b.map(x->shape,
               cast(x, DType::kFloat64) - cast(fitted(b, zero_point, x), DType::kFloat64));
}

Value* integer_product(Builder& b, Value* left, Value* left_zero, Value* right, Value* right_zero) {
  return b.matmul(centred(b, left, by_row(b, left_zero)), centred(b, right, right_zero));
}

Value* by_row(Builder& b, Value* parameter) {
  if (parameter == nullptr || parameter->rank() != 1) return parameter;
  return b.unsqueeze(parameter, 1);
}

Value* by_column(Builder& b, Value* parameter, const Value* sum) {
  const bool has_spare_row =
      parameter->rank() > std::max(sum->rank(), 1) && parameter->dim(-2) == 1;
  return fitted(b, has_spare_row ? b.squeeze(parameter, parameter->rank() - 2) : parameter, sum);
}

Expr packed_field(Value* bytes, std::vector<Expr> row, const Expr& index, int64_t bits) {
  expect(bytes->dtype == DType::kUInt8, "packed values must be uint8, not {}", bytes->dtype);
  const Expr first_bit = index * integer_literal(bits);
  row.push_back(first_bit / 8.0);
  Expr word = cast(lookup(bytes, row), DType::kInt64);
  if (8 % bits != 0) {
    row.back() = row.back() + 1.0;
    word = word + cast(lookup(bytes, row), DType::kInt64) * 256.0;
  }
  return call(Fn::kShiftRight, {word, first_bit % 8.0}) & integer_literal((1 << bits) - 1);
}

}  // namespace reprise
