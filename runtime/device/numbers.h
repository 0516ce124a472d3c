// Element types and their conversions. Both the host compiler and NVRTC read this file, and it
// includes no CUDA header, so that kernels compile quickly and with no toolkit installed.
#pragma once

#ifdef __CUDACC_RTC__
#define RP_INLINE __device__ __forceinline__
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
#else
#include <cstdint>
#define RP_INLINE inline
#endif

namespace reprise {

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class To, class From>
RP_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDACC_RTC__
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
#endif
  return to;
}

/// IEEE binary16. Storage only: arithmetic happens in float.
struct Half {
  uint16_t bits;

  Half() = default;
#ifdef __CUDACC_RTC__
  RP_INLINE explicit Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  RP_INLINE explicit operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#else
  explicit Half(float value) {
    const auto word = bits_as<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    uint32_t result = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    if (magnitude < 0x38800000) {  // subnormal: adding 0.5 rounds at the right bit
      result = bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5F) - 0x3f000000;
    } else if (magnitude < 0x47800000) {
      result = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(result | (word >> 16 & 0x8000));
  }
  explicit operator float() const {
    const uint32_t shifted = (bits & 0x7fffU) << 13;
    const uint32_t normal = shifted + (shifted >= 0x0f800000 ? 0x70000000 : 0x38000000);
    const float subnormal = bits_as<float>(shifted + 0x38800000) - 0x1p-14F;
    const uint32_t magnitude = shifted < 0x00800000 ? bits_as<uint32_t>(subnormal) : normal;
    return bits_as<float>(magnitude | (bits & 0x8000U) << 16);
  }
#endif
};

/// The upper half of a float. Storage only, like Half.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  RP_INLINE explicit BFloat16(float value) {
#ifdef __CUDACC_RTC__
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const auto word = bits_as<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    bits =
        static_cast<uint16_t>((is_nan ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16);
#endif
  }
  RP_INLINE explicit operator float() const {
    return bits_as<float>(static_cast<uint32_t>(bits) << 16);
  }
};

template <class T>
inline constexpr bool kIsHalfWidth = kSame<T, Half> || kSame<T, BFloat16>;
template <class T>
inline constexpr bool kIsFloat = kIsHalfWidth<T> || kSame<T, float> || kSame<T, double>;

template <class T>
struct ArithmeticOf {
  using Type = T;
};
template <class T>
  requires kIsHalfWidth<T>
struct ArithmeticOf<T> {
  using Type = float;
};
/// The type in which values of T are computed.
template <class T>
using Arithmetic = typename ArithmeticOf<T>::Type;

/// Truncates towards zero, saturates at 64 bits and sends NaN to 0, alike on every device.
template <class To, class From>
RP_INLINE To float_to_integer(From value) {
  if (value != value) return 0;
  if (kSame<To, uint64_t> && value >= From(0x1p63)) {
    return value >= From(0x1p64) ? static_cast<To>(~0ULL) : static_cast<To>(value);
  }
  if (value >= From(0x1p63)) return static_cast<To>(~0ULL >> 1);
  if (value <= From(-0x1p63)) return static_cast<To>(1ULL << 63);
  return static_cast<To>(static_cast<int64_t>(value));
}

/// ONNX's Cast.
template <class To, class From>
RP_INLINE To convert(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kIsHalfWidth<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (kIsHalfWidth<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (kSame<To, bool>) {
    return value != 0;
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    return float_to_integer<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace reprise
