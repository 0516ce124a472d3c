#include "loaders/onnx/compose/elements.h"

#include <numbers>

#include "loaders/onnx/node_reader.h"

namespace reprise {

Expr where(const Expr& condition, const Expr& x) {
  return select(condition, x, literal(0, x.dtype()));
}

Expr clamp(const Expr& x, double least, double most) { return minimum(maximum(x, least), most); }

Expr power(const Expr& x, double exponent) {
  if (exponent == 1) return x;
  return exponent == 0.5 ? of(Fn::kSqrt, x) : call(Fn::kPow, {x, literal(exponent, x.dtype())});
}

Expr saturated(const Expr& x, DType dtype) {
  if (is_float(dtype)) return cast(x, dtype);
  const Expr whole = of(Fn::kRound, size_of(dtype) > 2 ? cast(x, DType::kFloat64) : widened(x));
  return cast(minimum(maximum(whole, cast(lowest(dtype), whole.dtype())),
                      cast(highest(dtype), whole.dtype())),
              dtype);
}

// In the form that cannot overflow.
Expr softplus(const Expr& x) {
  return maximum(x, 0.0) + of(Fn::kLog1p, of(Fn::kExp, -of(Fn::kAbs, x)));
}

Expr elu(const Expr& x, double alpha) { return select(x < 0.0, alpha * of(Fn::kExpm1, x), x); }

// 1 + tanh(u) = 2 sigmoid(2 u), which keeps the negative tail accurate.
Expr tanh_gelu(const Expr& x) {
  constexpr double kTwiceRoot = std::numbers::sqrt2 * 2 * std::numbers::inv_sqrtpi;
  return x * of(Fn::kSigmoid, x * (kTwiceRoot + (kTwiceRoot * 0.044715) * (x * x)));
}

Expr is_within(const Expr& index, const Size& size) {
  return (0.0 <= index) & (index < size_expr(size));
}

Expr checked_offset(const Expr& index, const Size& size) {
  expect(is_integer(index.dtype()), "indices must be integers, not {}", index.dtype());
  const Expr wide = cast(index, DType::kInt64);
  return checked_index(select(wide < 0.0, size_expr(size), wide), size);
}

Expr checked_count(const Expr& count, const Size& most) { return checked_offset(count, most + 1); }

Expr folded_inside(const Expr& at, const Size& size, Border border) {
  if (border == Border::kEdge) return minimum(maximum(at, 0.0), size_expr(size - 1));
  if (border == Border::kWrap) return at % size_expr(size);
  if (border == Border::kMirror) {
    const Expr phase = at % size_expr(size * 2);
    return minimum(phase, size_expr(size * 2 - 1) - phase);
  }
  const Expr period = maximum(size_expr(size * 2 - 2), 1.0);
  return minimum(at % period, period - at % period);
}

std::vector<Expr> unflattened(Expr flat, const Shape& shape) {
  std::vector<Expr> at(shape.size(), flat);
  for (size_t axis = shape.size(); axis-- > 1;) {
    at[axis] = flat % size_expr(shape[axis]);
    at[0] = flat = flat / size_expr(shape[axis]);
  }
  return at;
}

Expr cubic_weight(const Expr& distance, double a) {
  const Expr near = ((a + 2) * distance - (a + 3)) * distance * distance + 1.0;
  const Expr far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a;
  return select(distance <= 1.0, near, where(distance < 2.0, far));
}

Value* along_axis(Builder& b, Value* vector, int axis, int rank) {
  Shape shape(rank - axis, 1);
  shape[0] = product(vector->shape);
  return b.reshape(vector, shape);
}

Value* fold_taps(Builder& b, Folding how, const Shape& shape, int64_t taps,
                 const std::function<Expr(const Expr& tap)>& term) {
  if (taps > kMostUnrolledTaps) {
    const int rank = static_cast<int>(shape.size());
    Shape with_taps = shape;
    with_taps.emplace_back(taps);
    return b.reduce({how}, b.map(with_taps, term(position(rank))), {rank}, false);
  }
  const Fn merge = how == Folding::kMax ? Fn::kMax : how == Folding::kMin ? Fn::kMin : Fn::kAdd;
  Expr result = term(integer_literal(0));
  for (int64_t tap = 1; tap < taps; ++tap)
    result = call(merge, {result, term(integer_literal(tap))});
  return b.map(shape, result);
}

}  // namespace reprise
