// The scalar functions of a formula. Both the host compiler and NVRTC read this file.
//
// Values are computed in one of four lane types: float, double, int64_t (signed integers and
// booleans) and uint64_t. A narrower integer wraps after each step. A 16-bit float is rounded only
// by a cast or a store.
#pragma once

#include "runtime/tensors/device/numbers.h"
#ifndef __CUDACC_RTC__
#include <cmath>
#endif

// X(enumerator, function, operands, domain, whether it yields a boolean)
#define RP_FUNCTIONS(X)                           \
  X(kNeg, neg, 1, kNumber, false)                 \
  X(kAbs, abs, 1, kNumber, false)                 \
  X(kSign, sign, 1, kNumber, false)               \
  X(kFloor, floor, 1, kFloat, false)              \
  X(kCeil, ceil, 1, kFloat, false)                \
  X(kRound, rint, 1, kFloat, false)               \
  X(kSqrt, sqrt, 1, kFloat, false)                \
  X(kExp, exp, 1, kFloat, false)                  \
  X(kExpm1, expm1, 1, kFloat, false)              \
  X(kLog, log, 1, kFloat, false)                  \
  X(kLog1p, log1p, 1, kFloat, false)              \
  X(kSin, sin, 1, kFloat, false)                  \
  X(kCos, cos, 1, kFloat, false)                  \
  X(kTan, tan, 1, kFloat, false)                  \
  X(kAsin, asin, 1, kFloat, false)                \
  X(kAcos, acos, 1, kFloat, false)                \
  X(kAtan, atan, 1, kFloat, false)                \
  X(kSinh, sinh, 1, kFloat, false)                \
  X(kCosh, cosh, 1, kFloat, false)                \
  X(kTanh, tanh, 1, kFloat, false)                \
  X(kAsinh, asinh, 1, kFloat, false)              \
  X(kAcosh, acosh, 1, kFloat, false)              \
  X(kAtanh, atanh, 1, kFloat, false)              \
  X(kErf, erf, 1, kFloat, false)                  \
  X(kSigmoid, sigmoid, 1, kFloat, false)          \
  X(kGelu, gelu, 1, kFloat, false)                \
  X(kIsNan, is_nan, 1, kFloat, true)              \
  X(kBitNot, bit_not, 1, kInteger, false)         \
  X(kAdd, add, 2, kNumber, false)                 \
  X(kSub, sub, 2, kNumber, false)                 \
  X(kMul, mul, 2, kNumber, false)                 \
  X(kDiv, div, 2, kNumber, false)                 \
  X(kMod, floored_mod, 2, kNumber, false)         \
  X(kRem, truncated_mod, 2, kNumber, false)       \
  X(kPow, pow, 2, kNumber, false)                 \
  X(kAtan2, atan2, 2, kFloat, false)              \
  X(kMin, min, 2, kAny, false)                    \
  X(kMax, max, 2, kAny, false)                    \
  X(kAnd, both, 2, kBits, false)                  \
  X(kOr, either, 2, kBits, false)                 \
  X(kXor, one_of, 2, kBits, false)                \
  X(kShiftLeft, shift_left, 2, kInteger, false)   \
  X(kShiftRight, shift_right, 2, kInteger, false) \
  X(kPhilox, philox, 2, kInteger, false)          \
  X(kEqual, equal, 2, kAny, true)                 \
  X(kLess, less, 2, kAny, true)                   \
  X(kLessEqual, less_equal, 2, kAny, true)

namespace reprise {

template <class T>
struct LaneOf {
  using Type = int64_t;
};
template <class T>
  requires(kIsFloat<T> || kSame<T, uint64_t>)
struct LaneOf<T> {
  using Type = Arithmetic<T>;
};
template <class T>
using Lane = typename LaneOf<T>::Type;

/// A value as it is after a trip through T.
template <class T, class From>
RP_INLINE Lane<T> narrow(From value) {
  return convert<Lane<T>>(convert<T>(value));
}

/// The To that has the bits of `value` as a From.
template <class To, class From>
RP_INLINE Lane<To> reinterpret(Lane<From> value) {
  return narrow<To>(bits_as<To>(convert<From>(value)));
}

/// What a kernel can find wrong with a request. A runner's status word holds one in its low bits,
/// below the number of the step that found it.
enum Fault : uint32_t { kNoFault, kBadIndex, kDivisionByZero, kOverflow, kFaultKinds };

namespace fn {

#define RP_FROM_LIBM(name)                               \
  RP_INLINE float name(float x) { return ::name##f(x); } \
  RP_INLINE double name(double x) { return ::name(x); }
// clang-format off
RP_FROM_LIBM(floor) RP_FROM_LIBM(ceil) RP_FROM_LIBM(rint) RP_FROM_LIBM(sqrt) RP_FROM_LIBM(exp)
RP_FROM_LIBM(expm1) RP_FROM_LIBM(log) RP_FROM_LIBM(log1p) RP_FROM_LIBM(sin) RP_FROM_LIBM(cos)
RP_FROM_LIBM(tan) RP_FROM_LIBM(asin) RP_FROM_LIBM(acos) RP_FROM_LIBM(atan) RP_FROM_LIBM(sinh)
RP_FROM_LIBM(cosh) RP_FROM_LIBM(tanh) RP_FROM_LIBM(asinh) RP_FROM_LIBM(acosh) RP_FROM_LIBM(atanh)
RP_FROM_LIBM(erf) RP_FROM_LIBM(erfc) RP_FROM_LIBM(fabs)
#undef RP_FROM_LIBM

/// Integers wrap, which C++ promises only for unsigned ones.
template <class T> RP_INLINE auto wrapping(T x) {
  if constexpr (kIsFloat<T>) { return x; } else { return static_cast<uint64_t>(x); }
}
template <class T> RP_INLINE T neg(T x) { return T(-wrapping(x)); }
template <class T> RP_INLINE T add(T a, T b) { return T(wrapping(a) + wrapping(b)); }
template <class T> RP_INLINE T sub(T a, T b) { return T(wrapping(a) - wrapping(b)); }
template <class T> RP_INLINE T mul(T a, T b) { return T(wrapping(a) * wrapping(b)); }
template <class T> RP_INLINE bool equal(T a, T b) { return a == b; }
template <class T> RP_INLINE bool less(T a, T b) { return a < b; }
template <class T> RP_INLINE bool less_equal(T a, T b) { return a <= b; }
template <class T> RP_INLINE bool is_nan(T x) { return x != x; }
template <class T> RP_INLINE T sign(T x) { return less(T(0), x) ? T(1) : less(x, T(0)) ? T(-1) : x; }
template <class T> RP_INLINE T min(T a, T b) { return a < b || is_nan(a) ? a : b; }
template <class T> RP_INLINE T max(T a, T b) { return a > b || is_nan(a) ? a : b; }
template <class T> RP_INLINE T bit_not(T x) { return ~x; }
template <class T> RP_INLINE T both(T a, T b) { return a & b; }
template <class T> RP_INLINE T either(T a, T b) { return a | b; }
template <class T> RP_INLINE T one_of(T a, T b) { return a ^ b; }
template <class T> RP_INLINE T shift_left(T a, T b) { return wrapping(b) < 64 ? T(wrapping(a) << b) : 0; }
template <class T> RP_INLINE T shift_right(T a, T b) { return wrapping(b) < 64 ? a >> b : a >> 63 >> 1; }
template <class T> RP_INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <class T> RP_INLINE T gelu(T x) { return T(0.5) * x * erfc(x * T(-0.70710678118654752440)); }
// clang-format on

#ifdef __CUDACC_RTC__
RP_INLINE float min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
RP_INLINE float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
// As instructions, since the compiler would compare codes in their lanes' 64 bits.
RP_INLINE int32_t min(int32_t a, int32_t b) {
  asm("min.s32 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
RP_INLINE int32_t max(int32_t a, int32_t b) {
  asm("max.s32 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
RP_INLINE float exp2_fast(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
RP_INLINE float reciprocal_fast(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// An exact division and erfcf branch, which keeps an epilogue's elements from overlapping.
RP_INLINE float sigmoid(float x) {
  float y = 1 + exp(-x);
  asm("rcp.approx.f32 %0, %0;" : "+f"(y));  // within one unit in the last place
  return y;
}
/// Φ(-|x|) is exp(-x² / 2) times a minimax polynomial in 1 / (1 + 3 |x| / 8). The relative error is
/// under 5e-7 up to 3, and then grows as that of x² does.
RP_INLINE float gelu(float x) {
  constexpr float kCoefficients[] = {-0.0174198039F, 0.0629326254F, -0.0371103734F,
                                     -0.115661316F,  0.126693487F,  0.0432548448F,
                                     0.139474198F,   0.148154274F,  0.149682045F};
  const float u = reciprocal_fast(1 + 0.375F * fabs(x));
  float p = kCoefficients[0];
#pragma unroll
  for (int i = 1; i < 9; ++i) p = p * u + kCoefficients[i];
  const float tail = p * u * exp2_fast(x * x * -0.721347520F);
  return x * (x < 0 ? tail : 1 - tail);
}
#else
RP_INLINE float exp2_fast(float x) { return ::exp2f(x); }
RP_INLINE float reciprocal_fast(float x) { return 1 / x; }
#endif

/// For 16-bit results. The relative error is under 1e-5 wherever the result is a normal number.
RP_INLINE float sigmoid_half(float x) { return reciprocal_fast(1 + exp2_fast(x * -1.44269504F)); }

/// The erf form of GELU for 16-bit results, in half the instructions:
/// gelu(x) = max(x, 0) - |x| Φ(-|x|), with a minimax polynomial for log2 Φ(-|x|) on [0, 6].
/// Its relative error is under 1e-5 wherever the result is a normal float16.
RP_INLINE float gelu_half(float x) {
  const float t = ::fminf(fabs(x), 12.0F);
  float p = 3.24446834e-05F * t - 7.48420466e-04F;
  p = p * t + 7.94227135e-03F;
  p = p * t - 5.30518298e-02F;
  p = p * t - 4.59170405e-01F;
  p = p * t - 1.1510367F;
  p = p * t - 1.00000757F;
  return max(x, 0.0F) - t * exp2_fast(p);
}

template <class T>
RP_INLINE T abs(T x) {
  if constexpr (kIsFloat<T>) {
    return fabs(x);
  } else {
    return less(x, T(0)) ? neg(x) : x;
  }
}

/// An integer divisor is never 0 here: the formula checks it first.
template <class T>
RP_INLINE T div(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    // Coordinates nearly always take this way, which on a GPU is several times as fast.
    if ((wrapping(a) | wrapping(b)) >> 32 == 0)
      return static_cast<uint32_t>(a) / static_cast<uint32_t>(b);
  }
  if (kSame<T, int64_t> && b == T(-1)) return neg(a);
  return a / b;
}

template <class T>
RP_INLINE T truncated_mod(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return T(::fmod(a, b));
  } else {
    return sub(a, mul(div(a, b), b));
  }
}

template <class T>
RP_INLINE T floored_mod(T a, T b) {
  const T rest = truncated_mod(a, b);
  return rest != 0 && less(rest, T(0)) != less(b, T(0)) ? rest + b : rest;
}

RP_INLINE float atan2(float y, float x) { return ::atan2f(y, x); }
RP_INLINE double atan2(double y, double x) { return ::atan2(y, x); }

RP_INLINE float pow(float base, float power) { return ::powf(base, power); }
RP_INLINE double pow(double base, double power) { return ::pow(base, power); }
template <class T>
RP_INLINE T pow(T base, T power) {
  if (less(power, T(0)) && abs(base) != 1) return 0;
  T result = 1;
  for (auto bits = wrapping(abs(power)); bits != 0; bits >>= 1, base = mul(base, base)) {
    if (bits & 1) result = mul(result, base);
  }
  return result;
}

/// 64 random bits: the first half of Philox4x32-10 (Salmon et al., 2011), for a counter whose upper
/// half is zero.
template <class T>
RP_INLINE T philox(T counter, T key) {
  const auto low = [](uint64_t word) { return static_cast<uint32_t>(word); };
  const auto high = [](uint64_t word) { return static_cast<uint32_t>(word >> 32); };
  uint32_t x0 = low(counter);
  uint32_t x1 = high(counter);
  uint32_t x2 = 0;
  uint32_t x3 = 0;
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xd2511f53} * x0;
    const uint64_t second = uint64_t{0xcd9e8d57} * x2;
    x0 = high(second) ^ x1 ^ (low(key) + round * 0x9e3779b9);
    x2 = high(first) ^ x3 ^ (high(key) + round * 0xbb67ae85);
    x1 = low(second);
    x3 = low(first);
  }
  return T(uint64_t{x1} << 32 | x0);
}

/// Counts a negative index from the end.
RP_INLINE int64_t checked_index(int64_t index, int64_t size, Fault& fault) {
  if (index >= -size && index < size) return index < 0 ? index + size : index;
  fault = kBadIndex;
  return 0;
}

template <class T>
RP_INLINE T checked_divisor(T divisor, Fault& fault) {
  if (divisor != 0) return divisor;
  fault = kDivisionByZero;
  return 1;
}

/// For a cast to float16, whether it makes a finite number infinite. For one from float16, whether
/// that may have happened.
template <class To>
RP_INLINE bool overflows(float x) {
  constexpr float kLeastRoundedUp = 65520;
  constexpr float kLargestFloat = 0x1.fffffep127F;
  const float size = fabs(x);
  return kSame<To, Half> ? (size >= kLeastRoundedUp) & (size <= kLargestFloat)
                         : size > kLargestFloat;
}

template <class To>
RP_INLINE float checked_cast(float x, Fault& fault) {
  if (overflows<To>(x)) fault = kOverflow;
  return narrow<To>(x);
}

}  // namespace fn
}  // namespace reprise
