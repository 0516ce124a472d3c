// Split float32: a float32 as the sum hi + lo of two float16s, which tensor cores can multiply. A
// product is then three MMAs, lo·hi + hi·lo + hi·hi. The host compiler can read this file too.
//
// float16 lacks float32's range, so each row of an operand has a *scale*: a power of four, which is
// exact to apply and has an exact root.
#pragma once

#include "ops/device/formula.h"

namespace reprise {

inline constexpr float kGreatestScale = 0x1p126F;

/// The scale that brings a magnitude into [2^10, 2^12), as far as one can.
RP_INLINE float scale_for(float magnitude) {
  const int exponent = static_cast<int>(bits_as<uint32_t>(magnitude) >> 23) - 127;
  const int biased = 127 + 10 - (exponent & ~1);
  return bits_as<float>((biased < 253 ? biased : 253) << 23);
}

RP_INLINE float inverse(float scale) {
  return bits_as<float>((254U << 23) - bits_as<uint32_t>(scale));
}

/// Two scales together can pass float32's range, but the product of these cannot. A sum that is
/// multiplied by that twice overflows or underflows only if its true value does.
RP_INLINE float inverse_root(float scale) {
  return bits_as<float>(((381U << 23) - bits_as<uint32_t>(scale)) >> 1);
}

#ifdef __CUDACC_RTC__
/// Two scaled floats, packed. An infinity ends up in lo alone, where it meets only the other
/// operand's hi, and so keeps its sign.
RP_INLINE void split_pair(float first, float second, uint32_t& hi, uint32_t& lo) {
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(hi) : "f"(second), "f"(first));
  const auto rounded = bits_as<Vector<Half, 2>>(hi);
  lo = pack<Half>(first - convert<float>(rounded[0]), second - convert<float>(rounded[1]));
}

/// The greatest among kLanes neighbouring lanes. It passes over NaN.
template <int kLanes>
RP_INLINE float greatest_of_lanes(float x) {
#pragma unroll
  for (int mask = 1; mask < kLanes; mask *= 2) x = fmaxf(x, __shfl_xor_sync(~0U, x, mask));
  return x;
}

template <int kCount>
RP_INLINE float greatest_magnitude(const Vector<float, kCount>& x) {
  float greatest = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) greatest = fmaxf(greatest, fabsf(x[i]));
  return greatest;
}
#endif

}  // namespace reprise
