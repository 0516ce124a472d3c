// A *chunk* of weights in shared memory: 128 bytes of each of 16 rows, as eight *pieces* of 16
// bytes. A piece of packed codes has one scale, and may have a zero.
#pragma once

#include "ops/device/warp.cuh"

namespace reprise {

template <class Config>
struct WeightChunk {
  using Args = Config::Args;                   // weights, scales, zeros
  static constexpr int kBits = Config::kBits;  // of a weight
  static constexpr bool kHasScales = Config::kHasScales;
  static constexpr bool kHasZeros = Config::kHasZeros;

  static constexpr int kRowBytes = Config::kK * kBits / 8;
  static constexpr int kInRow = (kRowBytes + 127) / 128;
  /// Eight for each weight row: the scales, then any zeros.
  static constexpr int kFactorRows = !kHasScales ? 0 : kHasZeros ? 32 : 16;

  using Piece = Vector<uint32_t, 4>;
  Piece pieces[16 * 8 + kFactorRows];

  /// Swizzled, so that eight rows' pieces lie on different banks.
  RP_INLINE Piece& weights(int row, int piece) { return pieces[8 * row + (piece ^ row % 8)]; }
  RP_INLINE Piece& factors(int row) { return pieces[16 * 8 + row]; }

  /// A warp starts to fetch the chunk of this number from the rows that `weight_row` names.
  template <class WeightRow>
  RP_INLINE void fetch(const Args& args, int number, const WeightRow& weight_row) {
    const int lane = threadIdx.x % 32;
    const int at = number * 128 + lane % 8 * 16;
    const bool inside = kRowBytes % 128 == 0 || at < kRowBytes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane / 8 + 4 * i;
      cp_async(&weights(row, lane % 8),
               args.weights + weight_row(row) * kRowBytes + (inside ? at : 0), inside);
    }
    if (lane < kFactorRows) {
      const auto* from = lane < 16 ? args.scales : args.zeros;
      cp_async(&factors(lane), from + (weight_row(lane % 16) * kInRow + number) * 8);
    }
  }
};

/// Pairs of float16 in a word. Codes become those by being ORed into the mantissa of 1024, and to
/// take 1024 + zero off that is exact.
namespace halves {

constexpr uint32_t kBoth = 0x10001;
constexpr uint32_t kOne = 0x3c00 * kBoth;
constexpr uint32_t kMinusOne = 0xbc00 * kBoth;
constexpr uint32_t kSixteenth = 0x2c00 * kBoth;
constexpr uint32_t k1024 = 0x6400 * kBoth;
constexpr uint32_t kMinus1024 = 0xe400 * kBoth;
constexpr uint32_t kMinus64 = 0xd400 * kBoth;

RP_INLINE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

RP_INLINE uint32_t on_1024(uint32_t word, uint32_t mask) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(k1024));
  return word;
}

}  // namespace halves
}  // namespace reprise
