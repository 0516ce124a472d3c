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
  if (product(x->shape) == 0) {
    return {b.cast(x, DType::kUInt8), b.fill({}, literal(1, x->dtype)),
            b.fill({}, literal(0, DType::kUInt8))};
  }
  // The tensor is one row. An image most likely lies channels last.
  const int last = x->rank() - 1;
  const bool is_image = x->rank() > 3;
  Value* ordered = is_image ? b.move_axis(x, 1, last) : x;
  Value* row = b.reshape(ordered, {product(x->shape)});
  const std::vector<Value*> results = b.add(
      Quantise{DType::kUInt8}, {x->dtype == DType::kFloat64 ? b.cast(row, DType::kFloat32) : row});
  Value* codes = b.reshape(results[0], ordered->shape);
  return {is_image ? b.move_axis(codes, last, 1) : codes,
          b.cast(b.reshape(results[1], {}), x->dtype), b.reshape(results[2], {})};
}

Expr as_int32(const Expr& exact_sum) { return cast(cast(exact_sum, DType::kInt64), DType::kInt32); }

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
