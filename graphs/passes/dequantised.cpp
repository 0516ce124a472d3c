#include "graphs/passes/dequantised.h"

#include <cmath>
#include <numeric>

#include "graphs/passes/matching.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

constexpr DType kReal = DType::kFloat32;

/// A table that is read once for each block of positions, as views of it; else null.
Value* spread_over_blocks(Builder& b, const Expr& read, const Shape& shape) {
  Value* table = read.value();
  if (table->rank() != std::ssize(shape) || !is_static(shape)) return nullptr;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_blocked = read[axis].fn() == Fn::kDiv;
    const auto block =
        static_cast<int64_t>(is_blocked ? read[axis][1].as_literal().value_or(0) : 1);
    if (!same_tree(is_blocked ? read[axis][0] : read[axis], position(axis)) ||
        table->dim(axis) * block != shape[axis])
      return nullptr;
    Shape merged = table->shape;
    merged[axis] = shape[axis];
    Shape apart = table->shape;
    apart.insert(apart.begin() + axis + 1, block);
    table = b.reshape(b.broadcast(b.unsqueeze(table, axis + 1), apart), merged);
  }
  return table;
}

/// A literal, or an input or table of blocks that may be cast, as a value of `shape`; else null.
Value* as_value(Builder& b, const Expr& x, const Shape& shape) {
  if (x.as_literal()) return b.broadcast(b.map(x), shape);
  const Expr& read = x.fn() == Fn::kCast ? x[0] : x;
  if (read.fn() == Fn::kLookup) return spread_over_blocks(b, read, shape);
  return read.fn() == Fn::kInput ? read.value() : nullptr;
}

bool is_code(const Expr& zero, DType dtype) {
  const std::optional<double> number = zero.as_literal();
  const auto [least, most] = finite_range(dtype);
  return number ? *number == std::trunc(*number) && *number >= least && *number <= most
                : zero.fn() == Fn::kCast && zero[0].dtype() == dtype;
}

bool holds_codes(DType dtype) {
  return is_quantised(dtype) || (is_integer(dtype) && bit_width(dtype) == 4);
}

/// Zeros round a tensor, such as a convolution's uneven padding, are zero points round its codes.
std::optional<Dequantised> match_padded(Builder& b, const Expr& padded, const Shape& shape) {
  const Expr& read = padded[1];
  if (read.fn() != Fn::kLookup || padded[2].as_literal() != 0) return std::nullopt;
  std::optional<Dequantised> x = match_dequantised(b, read.value());
  if (!x || !narrow_factors(b, *x, 0)) return std::nullopt;
  Value* zero = b.reshape(x->zero, {});
  const Expr code =
      select(padded[0], lookup(x->codes, read.arguments()), cast(zero, x->codes->dtype));
  return Dequantised{b.map(shape, code), b.broadcast(zero, shape),
                     b.broadcast(b.reshape(x->scale, {}), shape), x->is_scaled};
}

}  // namespace

std::optional<Dequantised> match_dequantised(Builder& b, Value* value) {
  if (const auto* view = value->from<View>()) {
    const std::optional<Dequantised> x = match_dequantised(b, value->op->inputs[0]);
    if (!x) return x;
    return Dequantised{b.view(*view, x->codes), b.view(*view, x->zero), b.view(*view, x->scale),
                       x->is_scaled};
  }
  if (value->from<Map>() == nullptr) return std::nullopt;
  Expr x = expr_of(*value->op);
  if (is_float_cast(x)) x = Expr(x[0]);
  if (x.fn() == Fn::kInput) return match_dequantised(b, x.value());
  if (x.fn() == Fn::kSelect) return match_padded(b, x, value->shape);
  const auto take = [&](Fn fn, double otherwise) {
    return x.fn() == fn ? std::exchange(x, Expr(x[0]))[1] : literal(otherwise, kReal);
  };
  const Expr scale = take(Fn::kMul, 1);
  const Expr zero = take(Fn::kSub, 0);
  if (x.fn() != Fn::kCast || x[0].fn() != Fn::kInput || !holds_codes(x[0].dtype()) ||
      scale.dtype() != kReal || !is_code(zero, x[0].dtype()))
    return std::nullopt;
  const Dequantised parts{x[0].value(), as_value(b, zero, value->shape),
                          as_value(b, scale, value->shape), scale.as_literal() != 1};
  return parts.zero != nullptr && parts.scale != nullptr ? std::optional(parts) : std::nullopt;
}

bool narrow_factors(Builder& b, Dequantised& x, int first_summed_axis) {
  for (Value** factor : {&x.zero, &x.scale}) {
    const Layout layout = trace(*factor);
    for (int axis = 0; axis < x.codes->rank(); ++axis) {
      if (layout.is_constant_along(axis)) {
        *factor = b.slice(*factor, axis, 0, 1);
      } else if (axis >= first_summed_axis) {
        return false;
      }
    }
  }
  return true;
}

int64_t block_length(const Dequantised& weights) {
  int64_t block = weights.codes->dim(1).hint();
  for (Value* factor : {weights.zero, weights.scale}) {
    const Layout::Axis runs = trace(factor).runs(1, 2);
    if (!runs.empty())
      block = std::gcd(block, runs.back().stride == 0 ? runs.back().size.hint() : 1);
  }
  return block;
}

Value* by_block(Builder& b, Value* factor, int64_t block) {
  const int64_t blocks = factor->dim(1).hint() / block;
  return b.squeeze(b.slice(b.reshape(factor, {factor->dim(0), blocks, block}), 2, 0, 1), 2);
}

}  // namespace reprise
