// Multiplies one chunk of weights, 16-bit, FP8 or packed, by the rows in shared memory.
//
// The weights are
// the tensor cores' A operand, so the eight columns of B are the rows of the activations. ldmatrix
// gives lane 4 g + t the word t of a piece, for the weight rows g and g + 8. Which k sits where
// in a fragment is free, as long as the activations agree.
//
// A piece's scale multiplies its float32 sums.
#pragma once

#include "ops/device/quantise.h"
#include "ops/primitives/gemv/device/chunk.cuh"

namespace reprise {

template <class Config>
struct GemvChunks {
  using Mma = Config::Mma;
  using Element = Mma::Element;
  static constexpr int kBits = Config::kBits;  // of a weight
  static constexpr bool kHasZeros = Config::kHasZeros;
  static constexpr bool kIsFloat8 = Config::kIsFloat8;  // whose scales are in the epilogue
  static constexpr bool kHasFp8 = Config::kHasFp8;
  static constexpr int kBlockM = Config::kBlockM;  // the rows that a block takes

  static constexpr bool kPacked = kBits < 16 && !kIsFloat8;
  static constexpr int kPieceK = 128 / kBits;
  static constexpr int kChunkK = 8 * kPieceK;

  using Chunk = WeightChunk<Config>;
  using Piece = Chunk::Piece;

  /// Eight neighbouring activations, in the order in which the codes of a word come out.
  static RP_INLINE Vector<float, 8> in_fragment_order(const Vector<float, 8>& x) {
    return lanes<8>([&](int i) { return x[kBits == 4 ? i / 2 + i % 2 * 4 : i]; });
  }

  /// A chunk in registers.
  class Fragments {
   public:
    RP_INLINE explicit Fragments(Chunk& chunk) {
      const int lane = threadIdx.x % 32;
#pragma unroll
      for (int j = 0; j < 4; ++j) ldmatrix(words_[j], &chunk.weights(lane % 16, 2 * j + lane / 16));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (kPacked) scales_[half] = chunk.factors(lane / 4 + 8 * half);
        if (kHasZeros) zeros_[half] = chunk.factors(16 + lane / 4 + 8 * half);
      }
    }

    /// `x` points at the chunk's first k in the first row, and rows are kPitch elements apart.
    template <int kPitch>
    RP_INLINE void multiply(const Element* x, float (&sums)[4]) const {
      const int lane = threadIdx.x % 32;
      if constexpr (kPacked) {
        x += lane / 4 % kBlockM * kPitch + lane % 4 * kPieceK / 4;
#pragma unroll
        for (int piece = 0; piece < 8; ++piece) multiply_codes(piece, x + piece * kPieceK, sums);
      } else if constexpr (kIsFloat8) {
        x += lane / 4 % kBlockM * kPitch + lane % 4 * 4;
        float more[4] = {};
#pragma unroll
        for (int piece = 0; piece < 8; ++piece)
          multiply_float8(piece, x + piece * kPieceK, piece % 2 ? more : sums);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += more[i];
      } else {
        float more[4] = {};  // a second chain of sums hides the first one's latency
#pragma unroll
        for (int j = 0; j < 4; j += 2) {
          uint32_t b[4];
          ldmatrix(b, x + lane % kBlockM * kPitch + (2 * j + lane / 8) * kPieceK);
          Mma::mma_sync(sums, words_[j], b[0], b[1]);
          Mma::mma_sync(more, words_[j + 1], b[2], b[3]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += more[i];
      }
    }

   private:
    /// `start` less the zero of a piece, twice.
    RP_INLINE uint32_t offset(int half, int piece, uint32_t start) const {
      using namespace halves;
      if constexpr (kHasZeros) {
        const uint32_t zero = __byte_perm(zeros_[half][piece / 2], 0, piece % 2 ? 0x3232 : 0x1010);
        return halves::fma(zero, kMinusOne, start);
      }
      // The last bit of a float16 is worth 1 at 1024, and a sixteenth at 64.
      return start + (start == kMinus64 ? 16 : 1) * (kBoth << (kBits - 1));
    }

    RP_INLINE void multiply_float8(int piece, const Element* x, float* sums) const {
      const auto b = load_vector<2>(reinterpret_cast<const uint32_t*>(x));
      uint32_t a[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        a[i] =
            widen_float8<Element, kHasFp8, false>(words_[piece / 2][piece % 2 * 2 + i % 2], i / 2);
      Mma::mma_sync(sums, a, b[0], b[1]);
    }

    RP_INLINE void multiply_codes(int piece, const Element* x, float (&sums)[4]) const {
      using namespace halves;
      constexpr int kMmas = kBits == 4 ? 2 : 1;
      const auto b = load_vector<2 * kMmas>(reinterpret_cast<const uint32_t*>(x));
      float d[4] = {};
#pragma unroll
      for (int step = 0; step < kMmas; ++step) {
        uint32_t a[4];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const uint32_t word = words_[piece / 2][piece % 2 * 2 + half] >> 8 * step;
          const uint32_t low = offset(half, piece, kMinus1024);
          if constexpr (kBits == 4) {
            a[half] = halves::fma(on_1024(word, 0x0f * kBoth), kOne, low);
            a[2 + half] =
                halves::fma(on_1024(word, 0xf0 * kBoth), kSixteenth, offset(half, piece, kMinus64));
          } else {
            a[half] = halves::fma(__byte_perm(word, k1024, 0x5150), kOne, low);
            a[2 + half] = halves::fma(__byte_perm(word, k1024, 0x5352), kOne, low);
          }
        }
        Mma::mma_sync(d, a, b[2 * step], b[2 * step + 1]);
      }
#pragma unroll
      for (int i = 0; i < 4; i += kBlockM == 1 ? 2 : 1)
        sums[i] += d[i] * convert<float>(bits_as<Vector<Half, 8>>(scales_[i / 2])[piece]);
    }

    uint32_t words_[4][4];
    Piece scales_[2], zeros_[2];
  };
};

}  // namespace reprise
