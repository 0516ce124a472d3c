// The standard's quantised operators.
#include "loaders/onnx/compose/casting.h"
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/quantisation.h"
#include "loaders/onnx/compose/window.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// The scale or zero point that each element of the first input has: for the whole tensor, along
/// an axis, or for blocks along one.
Expr parameter(Import& in, size_t index) {
  const Value* x = in.input(0);
  const int64_t block = in.integer("block_size", 0);
  if (block == 0 && in.guards.equal(product(in.input(index)->shape), 1)) return in.scalar(index);
  const int axis = in.axis(x->rank(), 1);
  if (block == 0)
    return along_axis(in.b, in.input_of_shape(index, {x->dim(axis)}), axis, x->rank());
  Shape shape = x->shape;
  shape[axis] = floor_div(shape[axis] + (in.positive("block_size") - 1), block);
  std::vector<Expr> at = positions(x->rank());
  at[axis] = at[axis] / integer_literal(block);
  return lookup(in.input_of_shape(index, shape), at);
}

void check_types(const NodeReader& in) {
  in.dtype("output_dtype");
  in.dtype("precision");
}

DType arithmetic_for(DType scale) {
  if (!is_float(scale)) return DType::kFloat64;
  return is_storage_only(scale) ? DType::kFloat32 : scale;
}

Results quantize(Import& in) {
  const std::optional<DType> stated = in.dtype("output_dtype");
  const Expr zero = in.has_input(2) ? parameter(in, 2) : literal(0, stated.value_or(DType::kUInt8));
  expect(stated.value_or(zero.dtype()) == zero.dtype(),
         "'output_dtype' differs from the zero point's type, {}", zero.dtype());
  const Expr scale = parameter(in, 1);
  const DType precision = in.dtype("precision").value_or(arithmetic_for(scale.dtype()));
  const Expr x = cast(in[0], precision);
  const Expr step = cast(scale, precision);
  if (!is_float(zero.dtype())) return in.b.map(in.input(0)->shape, quantised(x, step, zero));
  // Less zero, rather than plus, keeps the sign of -0.
  const Expr shifted = cast(x / step, DType::kFloat32) - (0.0 - cast(zero, DType::kFloat32));
  return in.b.map(in.input(0)->shape, cast_as_told(in, shifted, zero.dtype()));
}

Results dequantize(Import& in) {
  const Expr zero = in.has_input(2) ? parameter(in, 2) : literal(0, in[0].dtype());
  const DType dtype = in.dtype("output_dtype").value_or(arithmetic_for(in.float_input(1)->dtype));
  return in.b.map(in.input(0)->shape, cast(dequantised(in[0], parameter(in, 1), zero), dtype));
}

Results dynamic_quantize(Import& in) {
  const auto [values, scale, zero] = quantise_dynamically(in.b, in.float_input(0));
  return std::vector{values, scale, zero};
}

Results matmul_integer(Import& in) {
  return as_int32(
      integer_product(in.b, in.input(0), in.optional_input(2), in.input(1), in.optional_input(3)));
}

/// An exact sum of products, in the steps of a QLinear operator's result.
Value* requantised(Import& in, Value* sum, const Expr& left_scale, const Expr& right_scale) {
  const Expr factor = widened(left_scale) * widened(right_scale) / widened(in.scalar(6));
  const Expr steps = cast(sum, factor.dtype()) * factor;
  return in.b.map(sum->shape, quantised(steps, literal(1, steps.dtype()), in.scalar(7)));
}

Results qlinear_matmul(Import& in) {
  Value* sum = integer_product(in.b, in.input(0), in.input(2), in.input(3), in.input(5));
  Value* left = by_row(in.b, in.float_input(1));
  if (in.input(3)->rank() == 1 && left->rank() > 1) left = in.b.squeeze(left, left->rank() - 1);
  return requantised(in, sum, by_column(in.b, left, sum), by_column(in.b, in.float_input(4), sum));
}

/// The inputs are given by their indices.
Value* integer_convolution(Import& in, size_t x_zero, size_t weights, size_t weights_zero) {
  Value* w = in.input(weights);
  expect(w->rank() >= 3, "weights of rank {} have no spatial axis", w->rank());
  Value* w_zero =
      in.has_input(weights_zero) ? along_axis(in.b, in.input(weights_zero), 0, w->rank()) : nullptr;
  Value* x = centred(in.b, in.input(0), in.has_input(x_zero) ? in.scalar(x_zero) : nullptr);
  return convolve(in, x, centred(in.b, w, w_zero), nullptr);
}

Results qlinear_conv(Import& in) {
  Value* sum = integer_convolution(in, 2, 3, 5);
  if (in.has_input(8)) {
    Value* bias = along_axis(in.b, in.input_of_shape(8, {sum->dim(1)}), 1, sum->rank());
    sum = in.b.map(as_int32(sum) + cast(bias, DType::kInt32));
  }
  return requantised(in, sum, in.scalar(1), along_axis(in.b, in.float_input(4), 1, sum->rank()));
}

}  // namespace

OperatorTable quantised_operators() {
  return {
      {"ConvInteger", 10, 2, 4,
       [](Import& in) -> Results { return as_int32(integer_convolution(in, 2, 1, 3)); }},
      {"DequantizeLinear", 10, 2, 3, dequantize, check_types},
      {"DynamicQuantizeLinear", 11, 1, 1, dynamic_quantize},
      {"MatMulInteger", 10, 2, 4, matmul_integer},
      {"QLinearConv", 10, 8, 9, qlinear_conv},
      {"QLinearMatMul", 10, 8, 8, qlinear_matmul},
      {"QuantizeLinear", 10, 2, 3, quantize, check_types},
      {"com.microsoft.DequantizeLinear", 1, 2, 3, dequantize, check_types},
      {"com.microsoft.QuantizeLinear", 1, 2, 3, quantize, check_types},
  };
}

}  // namespace reprise
