// The arithmetic that the quantised operators share.
#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

Expr quantised(const Expr& x, const Expr& scale, const Expr& zero_point);
/// In float32.
Expr dequantised(const Expr& x, const Expr& scale, const Expr& zero_point);
/// The input `index` as a scalar, or a zero of `dtype` if it is left out.
Expr zero_point(Import& in, size_t index, DType dtype);

struct Quantised {
  Value* values;
  Value* scale;
  Value* zero_point;
};
/// As uint8, over the range of the tensor's own values and 0.
Quantised quantise_dynamically(Builder& b, Value* x);

/// 8-bit integers less their zero point, which may be null. The result is float64, in which sums of
/// their products are exact for any shapes. The pass multiply_codes narrows the usual ones.
Value* centred(Builder& b, Value* x, Value* zero_point);

/// Such a sum, wrapped to 32 bits.
Expr as_int32(const Expr& exact_sum);

/// The exact matrix product of two such tensors.
Value* integer_product(Builder& b, Value* left, Value* left_zero, Value* right, Value* right_zero);

/// The scale or zero point of a product's left operand, lined up with its rows. Null stays null.
Value* by_row(Builder& b, Value* parameter);
/// A scale or bias, such as [N] or [..., 1, N], lined up with a product's columns. The product has
/// no axis of rows if its left operand is a vector.
Value* by_column(Builder& b, Value* parameter, const Value* sum);

/// Field `index` of a row of bytes, whose lowest bits come first. `row` indexes the other axes.
Expr packed_field(Value* bytes, std::vector<Expr> row, const Expr& index, int64_t bits);

}  // namespace reprise
