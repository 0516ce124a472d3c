// Conversions between floats and 8-bit codes. The host compiler can read the first part too.
#pragma once

#include "ops/device/formula.h"

namespace reprise {

constexpr float kLargestFloat8 = 448;
/// A row that is all smaller is scaled as if it reached this, so that its scale has a reciprocal.
constexpr float kLeastPeak = 0x1p-100F;

/// The nearest code. NaN stays NaN in FP8, and otherwise gives the least code.
template <class Code>
RP_INLINE Code saturated(float x) {
  if constexpr (kIsFloat<Code>) {
    return Code(fn::min(fn::max(x, -kLargestFloat8), kLargestFloat8));
  } else {
    constexpr float kLeast = kSame<Code, int8_t> ? -128 : 0;
    return static_cast<Code>(fn::rint(x >= kLeast ? fn::min(x, kLeast + 255) : kLeast));
  }
}

#ifdef __CUDACC_RTC__
/// round(x) + zero, for a whole `zero` and a result under 2²¹; beyond that it is only as large.
/// Two additions take a quarter of the time of the instruction that rounds.
RP_INLINE float steps_from(float x, float zero) {
  constexpr float kNoFraction = 0x1.8p23F;
  return __fadd_rn(__fadd_rn(x, kNoFraction), zero - kNoFraction);
}

/// Four codes in a word.
template <class Code>
RP_INLINE uint32_t pack_codes(Vector<float, 4> x) {
  uint32_t word;
  if constexpr (kIsFloat<Code>) {
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
#else
    word = bits_as<uint32_t>(lanes<4>([&](int i) { return saturated<Code>(x[i]); }));
#endif
  } else {
    // The conversion sends NaN to 0.
    const auto n = lanes<4>(
        [&](int i) { return __float2int_rn(kSame<Code, int8_t> ? fmaxf(x[i], -128) : x[i]); });
#define RP_PACK(type)                                     \
  asm("{ .reg .b32 high; cvt.pack.sat." type              \
      ".s32.b32 high, %4, %3, 0;\n"                       \
      "cvt.pack.sat." type ".s32.b32 %0, %2, %1, high; }" \
      : "=r"(word)                                        \
      : "r"(n[0]), "r"(n[1]), "r"(n[2]), "r"(n[3]))
    if constexpr (kSame<Code, int8_t>) {
      RP_PACK("s8");
    } else {
      RP_PACK("u8");
    }
#undef RP_PACK
  }
  return word;
}

template <class Code, int kCount>
RP_INLINE Vector<Code, kCount> saturated(const Vector<float, kCount>& x) {
  const auto words = lanes<(kCount + 3) / 4>([&](int word) {
    return pack_codes<Code>(lanes<4>([&](int i) { return x[(4 * word + i) % kCount]; }));
  });
  if constexpr (kCount % 4 == 0) {
    return bits_as<Vector<Code, kCount>>(words);
  } else {
    return lanes<kCount>([&](int i) { return bits_as<Code>(uint8_t(words[0] >> 8 * i)); });
  }
}

/// The lower or upper two of a word's FP8 numbers, exactly, as 16-bit floats. Without kKeepsNan,
/// a NaN may become a number.
template <class T, bool kHasFp8, bool kKeepsNan>
RP_INLINE uint32_t widen_float8(uint32_t word, bool upper) {
  constexpr uint32_t kBoth = 0x10001;
  constexpr bool kIsHalf = kSame<T, Half>;
  if constexpr (kHasFp8 && kIsHalf) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(uint16_t(word >> 16 * upper)));
  } else {
    // The bits move into place, and a power of two makes up for the exponent's other bias.
    constexpr int kShift = kIsHalf ? 1 : 4;
    const uint32_t spread = __byte_perm(word, 0, upper ? 0x3424 : 0x1404);
    const uint32_t magnitude = spread >> kShift & (0x7f00 >> kShift) * kBoth;
    word = (spread & 0x8000 * kBoth) | magnitude;
    if constexpr (kKeepsNan) {
      const uint32_t carry = (magnitude + (0x100 >> kShift) * kBoth) & (0x8000 >> kShift) * kBoth;
      word |= carry * ((1 << kShift) - 1);
    }
    if constexpr (kIsHalf) {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(word) : "r"(0x5c00 * kBoth), "r"(0x8000 * kBoth));
    } else {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(word) : "r"(0x7b80 * kBoth), "r"(0x8000 * kBoth));
    }
  }
  return word;
}
#endif

}  // namespace reprise
