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

/// Which codes of a Minifloat are not numbers.
enum class Specials {
  kIeee,          // the highest exponent is infinity or NaN
  kHighestIsNan,  // no infinity
  kOneZero,       // no infinity, and NaN takes the place of -0
  kNone,          // what is too large saturates, and NaN becomes 0
};

/// A float of at most 8 bits, in the low bits of a byte. Storage only. It rounds to the nearest,
/// with ties to even.
template <int kExponentBits, int kFractionBits, Specials kSpecials>
struct Minifloat {
  uint8_t bits;

  Minifloat() = default;
  RP_INLINE explicit Minifloat(float value) {
    const auto word = bits_as<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffff;
    uint32_t code = (magnitude - kRebias + (1 << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1));
    code >>= kDropped;
    if (magnitude < kLeastNormal) {  // adding this power of two rounds at the right bit
      constexpr uint32_t kLarge = kLeastNormal + (kDropped << 23);
      code = bits_as<uint32_t>(bits_as<float>(magnitude) + bits_as<float>(kLarge)) - kLarge;
    }
    if (code > kLargest) code = kSpecials == Specials::kNone ? kLargest : kLargest + 1;
    if (value != value && kSpecials == Specials::kIeee) code |= 1 << (kFractionBits - 1);
    if (value != value && kSpecials == Specials::kNone) code = 0;
    const bool has_sign = word >> 31 != 0 && (code != 0 || kSpecials != Specials::kOneZero);
    bits = static_cast<uint8_t>(has_sign ? code | kSign : code);
  }
  RP_INLINE explicit operator float() const {
    const uint32_t code = bits & (kSign - 1);
    uint32_t magnitude = (code << kDropped) + kRebias;
    if (code >> kFractionBits == 0) {
      magnitude =
          bits_as<uint32_t>(bits_as<float>(magnitude + (1 << 23)) - bits_as<float>(kLeastNormal));
    }
    if (code > kLargest || (kSpecials == Specials::kOneZero && bits == kSign))
      magnitude = kSpecials == Specials::kIeee && code == kLargest + 1 ? 0x7f800000 : 0x7fc00000;
    return bits_as<float>((bits & kSign) != 0 ? magnitude | 0x80000000 : magnitude);
  }

 private:
  static constexpr uint32_t kSign = 1 << (kExponentBits + kFractionBits);
  static constexpr uint32_t kLargest = kSpecials == Specials::kIeee
                                           ? kSign - 1 - (1 << kFractionBits)
                                       : kSpecials == Specials::kHighestIsNan ? kSign - 2
                                                                              : kSign - 1;
  static constexpr int kBias =
      (1 << (kExponentBits - 1)) - (kSpecials == Specials::kOneZero ? 0 : 1);
  // These three are in terms of a float's bits.
  static constexpr uint32_t kDropped = 23 - kFractionBits;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  static constexpr uint32_t kLeastNormal = kRebias + (1 << 23);
};
using Float8E4M3FN = Minifloat<4, 3, Specials::kHighestIsNan>;
using Float8E4M3FNUZ = Minifloat<4, 3, Specials::kOneZero>;
using Float8E5M2 = Minifloat<5, 2, Specials::kIeee>;
using Float8E5M2FNUZ = Minifloat<5, 2, Specials::kOneZero>;
using Float4E2M1 = Minifloat<2, 1, Specials::kNone>;

/// A float's exponent alone: a power of two from 2^-127 to 2^127, or NaN. Storage only.
struct Float8E8M0 {
  uint8_t bits;

  Float8E8M0() = default;
  RP_INLINE explicit Float8E8M0(float value) {
    const auto word = bits_as<uint32_t>(value);
    bits = word >= 0x7f800000 ? 0xff : word < 0x600000 ? 0 : (word + 0x400000) >> 23;
  }
  RP_INLINE explicit operator float() const {
    return bits_as<float>(bits << 23 | (bits == 0 || bits == 0xff ? 0x400000 : 0));
  }
};

/// An integer in the low bits of a byte. Storage only.
template <int kBits, bool kSigned>
struct SubByte {
  uint8_t bits;

  SubByte() = default;
  RP_INLINE explicit SubByte(int64_t value) : bits(value & ((1 << kBits) - 1)) {}
  RP_INLINE explicit operator int() const {
    constexpr int kSign = kSigned ? 1 << (kBits - 1) : 0;
    return ((bits & ((1 << kBits) - 1)) ^ kSign) - kSign;
  }
};
using Int4 = SubByte<4, true>;
using UInt4 = SubByte<4, false>;
using Int2 = SubByte<2, true>;
using UInt2 = SubByte<2, false>;

template <class T>
inline constexpr bool kIsHalfWidth = kSame<T, Half> || kSame<T, BFloat16>;
/// The floats that are computed as float32.
template <class T>
inline constexpr bool kIsShortFloat = kIsHalfWidth<T> || kSame<T, Float8E8M0>;
template <int kExponentBits, int kFractionBits, Specials kSpecials>
inline constexpr bool kIsShortFloat<Minifloat<kExponentBits, kFractionBits, kSpecials>> = true;
template <class T>
inline constexpr bool kIsFloat = kIsShortFloat<T> || kSame<T, float> || kSame<T, double>;
template <class T>
inline constexpr bool kIsSubByte = false;
template <int kBits, bool kSigned>
inline constexpr bool kIsSubByte<SubByte<kBits, kSigned>> = true;

template <class T>
struct ArithmeticOf {
  using Type = T;
};
template <class T>
  requires kIsShortFloat<T>
struct ArithmeticOf<T> {
  using Type = float;
};
template <class T>
  requires kIsSubByte<T>
struct ArithmeticOf<T> {
  using Type = int;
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

/// ONNX's Cast, without saturation.
template <class To, class From>
RP_INLINE To convert(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (!kSame<Arithmetic<From>, From>) {
    return convert<To>(static_cast<Arithmetic<From>>(value));
  } else if constexpr (kIsShortFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (kIsSubByte<To>) {
    return To(convert<int64_t>(value));
  } else if constexpr (kSame<To, bool>) {
    return value != 0;
  } else if constexpr (kIsFloat<From> && !kIsFloat<To>) {
    return float_to_integer<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace reprise
