// Q, K and V in split float32 (see ops/device/split.h). Each row has its own scale.
#pragma once

#include "ops/device/split.h"
#include "ops/device/warp.cuh"

namespace reprise {

/// A row is all of hi and then all of lo, in swizzled panels of 128 bytes that follow each other.
template <int kRows, int kPaddedDim>
struct SplitTile {
  static constexpr int kPieces = kPaddedDim / 8;  // of 16 bytes, in a row's hi

  char panels[2 * kPieces / 8][kRows * kSwizzleBytes];

  RP_INLINE char* at(int row, int piece) { return panels[piece / 8] + swizzled(row, piece % 8); }

  /// Splits the rows from `first` on, and gives the inverses of their scales. What lies outside the
  /// head becomes zero. kPieces neighbouring threads take each row.
  template <int kThreads, int kHeadDim, class Index>
  RP_INLINE void fill(float* sizes, const float* head, Index stride, int first, int rows) {
    constexpr int kPasses = kRows * kPieces / kThreads;
    static_assert(kPasses * kThreads == kRows * kPieces);
    const int piece = threadIdx.x % kPieces;
    const auto row_of = [](int pass) { return int(pass * kThreads + threadIdx.x) / kPieces; };
    const auto all = lanes<kPasses>([&](int pass) {
      const int row = first + row_of(pass);
      return load_lanes_if<float, 8>(row < rows && 8 * piece < kHeadDim,
                                     head + row * stride + 8 * piece);
    });
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const Vector<float, 8>& x = all[pass];
      // An infinity in V must leave the other columns alone. Times zero it is NaN.
      const float greatest = greatest_magnitude(lanes<8>([&](int i) { return x[i] * 0 + x[i]; }));
      const float scale = scale_for(greatest_of_lanes<kPieces>(greatest));
      Vector<uint32_t, 4> hi, lo;
#pragma unroll
      for (int i = 0; i < 4; ++i) split_pair(x[2 * i] * scale, x[2 * i + 1] * scale, hi[i], lo[i]);
      *reinterpret_cast<Vector<uint32_t, 4>*>(at(row_of(pass), piece)) = hi;
      *reinterpret_cast<Vector<uint32_t, 4>*>(at(row_of(pass), kPieces + piece)) = lo;
      if (piece == 0) sizes[row_of(pass)] = inverse(scale);
    }
  }
};

/// One tile of keys and its values, as they lie in global memory.
template <int kRows, int kPaddedDim>
struct SplitKvTile {
  SplitTile<kRows, kPaddedDim> tiles[2];
  float sizes[2][kRows];
};

}  // namespace reprise
