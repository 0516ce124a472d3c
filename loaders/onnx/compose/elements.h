// Small expressions that several operator families use.
#pragma once

#include "ops/ir/builder.h"
#include "ops/primitives/cpu.h"

namespace reprise {

inline Expr of(Fn fn, const Expr& x) { return call(fn, {x}); }
/// A 16-bit float as float32; anything else as it is.
inline Expr widened(const Expr& x) { return cast(x, arithmetic_dtype(x.dtype())); }
/// `x` where the condition holds, else zero.
Expr where(const Expr& condition, const Expr& x);
Expr clamp(const Expr& x, double least, double most);
Expr power(const Expr& x, double exponent);
/// A float as `dtype`. For integers it is rounded to even and kept within their range.
Expr saturated(const Expr& x, DType dtype);

Expr softplus(const Expr& x);
Expr elu(const Expr& x, double alpha);
Expr tanh_gelu(const Expr& x);

/// 0 <= index < size.
Expr is_within(const Expr& index, const Size& size);
/// These fail the request unless 0 <= index < size, or 0 <= count <= most.
Expr checked_offset(const Expr& index, const Size& size);
Expr checked_count(const Expr& count, const Size& most);

/// What lies beyond an axis's ends. kReflect does not repeat the end itself; kMirror does.
enum class Border { kEdge, kWrap, kReflect, kMirror };
/// Where a position outside [0, size) reads from.
Expr folded_inside(const Expr& at, const Size& size, Border border);
/// The coordinates of element number `flat` in a dense block of this shape.
std::vector<Expr> unflattened(Expr flat, const Shape& shape);

/// The cubic convolution kernel with the parameter `a`, at a distance that is not negative.
Expr cubic_weight(const Expr& distance, double a);

/// A vector, lined up with `axis` of a tensor of this rank.
Value* along_axis(Builder& b, Value* vector, int axis, int rank);

/// Up to this many taps are unrolled into one map.
constexpr int64_t kMostUnrolledTaps = 25;
/// The sum, minimum or maximum of `term(tap)` for each element of `shape`. More taps than can be
/// unrolled lie along an extra last axis, so `term` must read tensors by lookup only.
Value* fold_taps(Builder& b, Folding how, const Shape& shape, int64_t taps,
                 const std::function<Expr(const Expr& tap)>& term);

}  // namespace reprise
