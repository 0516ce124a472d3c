// A GEMM or convolution of dequantised operands becomes one of their codes. With S for its sums,
//
//     Σ (a - za) sa (w - zw) sw = (f(a) - za f(1)) sa sw,   where f(x) = S(x, w) - zw S(x, 1).
//
// Only S(a, w) is large. f(1) is constant, and it also sees to a convolution's padding, which
// stands for za. S(a, 1) is needed only if the weights are not symmetric.
#include <algorithm>
#include <cmath>

#include "graphs/passes/inlining.h"
#include "graphs/passes/matching.h"
#include "graphs/passes/passes.h"
#include "graphs/passes/uniform_values.h"
#include "graphs/passes/weights.h"

namespace reprise {
namespace {

constexpr DType kInteger = DType::kInt32;
constexpr DType kReal = DType::kFloat32;
constexpr int64_t kLeastN = 8;

/// (codes - zero) × scale, where all have one shape.
struct Dequantised {
  Value *codes, *zero, *scale;
  bool is_scaled;
};

/// A literal, or an input that may be cast, as a value of `shape`; else null.
Value* as_value(Builder& b, const Expr& x, const Shape& shape) {
  if (x.as_literal()) return b.broadcast(b.map(x), shape);
  const Expr& read = x.fn() == Fn::kCast ? x[0] : x;
  return read.fn() == Fn::kInput ? read.value() : nullptr;
}

bool is_code(const Expr& zero, DType dtype) {
  const std::optional<double> number = zero.as_literal();
  const auto [least, most] = finite_range(dtype);
  return number ? *number == std::trunc(*number) && *number >= least && *number <= most
                : zero.fn() == Fn::kCast && zero[0].dtype() == dtype;
}

/// Cuts the zero and the scale down to the axes along which they vary. Returns false if they vary
/// along one that is summed over.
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

std::optional<Dequantised> match_dequantised(Builder& b, Value* value);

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
  if (x.fn() != Fn::kCast || x[0].fn() != Fn::kInput || !is_quantised(x[0].dtype()) ||
      scale.dtype() != kReal || !is_code(zero, x[0].dtype()))
    return std::nullopt;
  const Dequantised parts{x[0].value(), as_value(b, zero, value->shape),
                          as_value(b, scale, value->shape), scale.as_literal() != 1};
  return parts.zero != nullptr && parts.scale != nullptr ? std::optional(parts) : std::nullopt;
}

bool has_kernels_for(const Op& op) {
  constexpr int64_t kMostK = 1 << 15;  // 255² times this fits in 31 bits
  const Value& w = *op.inputs[1];
  if (!w.is_constant || op.outputs[0]->is_constant) return false;
  const int64_t k = product(std::span(w.shape).subspan(1)).hint();
  if (k < kQuantisedKMultiple || k > kMostK || w.dim(0).hint() < kLeastN) return false;
  const auto* conv = op.as<Conv>();
  if (conv == nullptr) return w.rank() == 2;
  const bool gets_channels = std::ranges::max(conv->dilations) == 1 &&
                             std::ranges::max(conv->strides) <= kLargestFoldedStride;
  return w.rank() == 4 && conv->groups == 1 &&
         (w.dim(3).is_multiple_of(kQuantisedKMultiple) || gets_channels);
}

/// S(x, w), in the geometry of `op`.
Value* sums(Builder& b, const Op& op, Value* x, Value* w) {
  const auto padded = [&](Value* codes) {
    const int64_t k = w->dim(-1).hint();
    Shape after(codes->rank());
    if (op.as<Gemm>() != nullptr) after.back() = round_up(k, kQuantisedKMultiple) - k;
    return b.pad(codes, Shape(codes->rank()), after, literal(0, codes->dtype));
  };
  return with_epilogue(b, op, core(core_dtype(x->dtype)), {padded(x), padded(w)})[0];
}

/// The least operand of ones whose sums, once broadcast, are those of a whole one.
Value* ones_for(Builder& b, const Op& op) {
  const Value& w = *op.inputs[1];
  Shape shape = w.shape;
  shape[0] = 1;
  const auto* conv = op.as<Conv>();
  for (int axis = 1; conv != nullptr && axis <= 2; ++axis) {
    shape[axis] = conv->pads[axis - 1] > 0 ? op.inputs[0]->dim(axis)
                                           : (w.dim(axis) - 1) * conv->dilations[axis - 1] + 1;
  }
  return b.fill(shape, literal(1, DType::kInt8));
}

/// f(a) - za f(1).
Expr integer_sums(Builder& b, const Op& op, const Dequantised& a, const Dequantised& w) {
  const double shift = w.codes->dtype == DType::kUInt8 ? 128 : 0;
  Value* codes = shift == 0 ? w.codes : b.map(cast(cast(w.codes, kInteger) - shift, DType::kInt8));
  Value* w_zero = b.map(cast(b.reshape(w.zero, {w.zero->dim(0)}), kInteger) - shift);
  const bool is_symmetric = is_all_zeros(b, w_zero);
  const auto f = [&](Value* x) -> Expr {
    if (is_symmetric) return sums(b, op, x, codes);
    Shape shape = codes->shape;
    shape[0] = kLeastN;
    Value* totals = sums(b, op, x, b.fill(shape, literal(1, DType::kInt8)));
    return Expr(sums(b, op, x, codes)) - Expr(b.slice(totals, totals->rank() - 1, 0, 1)) * w_zero;
  };
  if (is_all_zeros(b, a.zero)) return f(a.codes);
  const Expr offset = cast(a.zero, kInteger) * b.map(f(ones_for(b, op)));
  return f(a.codes) - (a.zero->is_constant ? b.map(offset) : offset);
}

}  // namespace

void multiply_codes(Rewriter& r, const Op& op, const PassOptions& options) {
  if ((op.as<Gemm>() == nullptr && op.as<Conv>() == nullptr) || !has_kernels_for(op)) return;
  const DType dtype = op.inputs[0]->dtype;
  std::optional<Dequantised> w =
      is_float(dtype) ? match_dequantised(r, op.inputs[1]) : std::nullopt;
  std::optional<Dequantised> a = w ? match_dequantised(r, op.inputs[0]) : std::nullopt;
  if (!a || is_float(a->codes->dtype) != is_float(w->codes->dtype) || !narrow_factors(r, *w, 1) ||
      !narrow_factors(r, *a, op.as<Conv>() != nullptr ? 1 : a->codes->rank() - 1))
    return;
  const bool is_float8 = is_float(a->codes->dtype);
  if (is_float8 && !(is_all_zeros(r, a->zero) && is_all_zeros(r, w->zero))) return;
  // The tensor cores round an FP8 sum more coarsely than float32 does.
  if (is_float8 && (options.precision == Precision::kIeee || options.keeps(op.nodes))) return;
  if (dtype == DType::kFloat64 && (is_float8 || a->is_scaled || w->is_scaled)) return;

  const Expr sum = is_float8 ? sums(r, op, a->codes, w->codes) : integer_sums(r, op, *a, *w);
  const Expr a_scale = cast(a->scale, kReal);
  const Expr w_scale = cast(r.reshape(w->scale, {w->scale->dim(0)}), kReal);
  const Expr real = dtype == DType::kFloat64 ? cast(sum, dtype)
                    : a->scale->is_constant && product(a->scale->shape) == 1
                        ? unrounded_product(cast(sum, kReal), r.map(a_scale * w_scale), dtype)
                        : unrounded_product(cast(sum, kReal) * a_scale, r.map(w_scale), dtype);
  r.replace(op, r.map(op.outputs[0]->shape, with_core(epilogue_expr(op), real)));
}

}  // namespace reprise
