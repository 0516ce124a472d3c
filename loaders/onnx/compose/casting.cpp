#include "loaders/onnx/compose/casting.h"

#include <limits>

#include "loaders/onnx/compose/elements.h"

namespace reprise {
namespace {

/// Rounds a float32's fraction into its exponent.
Expr power_of_two(const NodeReader& in, const Expr& x) {
  constexpr double kOne = 1 << 23;  // an exponent's unit among a float32's bits
  const std::string mode = in.choice("round_mode", {"up", "down", "nearest"});
  const auto [least, most] = finite_range(DType::kFloat8E8M0);
  const Expr magnitude = of(Fn::kAbs, cast(x, DType::kFloat32));
  const Expr inside = clamp(magnitude, least, most);
  const Expr word = bit_cast(inside, DType::kUInt32);
  // The least power is a subnormal float32, so the step above it has only half as many values.
  const Expr even = select(word < kOne, word * 2.0 - kOne, word);
  const Expr code = (even + (mode == "up" ? kOne - 1 : mode == "down" ? 0 : kOne / 2)) / kOne;
  const Expr is_number = equals(inside, in.flag("saturate", true) ? inside : magnitude);
  return select(is_number, bit_cast(cast(code, DType::kUInt8), DType::kFloat8E8M0),
                literal(std::numeric_limits<double>::quiet_NaN(), DType::kFloat8E8M0));
}

}  // namespace

Expr cast_as_told(const NodeReader& in, const Expr& x, DType dtype) {
  if (!is_float(dtype) || bit_width(dtype) != 8 || x.dtype() == dtype) return cast(x, dtype);
  if (dtype == DType::kFloat8E8M0) return power_of_two(in, x);
  if (!in.flag("saturate", true)) return cast(x, dtype);
  const auto [least, most] = finite_range(dtype);
  return cast(clamp(cast(x, DType::kFloat32), least, most), dtype);
}

}  // namespace reprise
