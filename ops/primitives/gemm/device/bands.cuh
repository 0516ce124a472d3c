// The epilogue's view of a GEMM's accumulators.
//
// An MMA gives each thread two rows, eight apart, and of each row the column pairs 2q + 8j, where q
// is the thread's place in its quad. Pairs are too small to store well. So B's rows are loaded in
// another order, which costs nothing:
//
//     row of B       = kWidth Q + 2 p + e        Q < kN / kWidth, p < kWidth / 2, e < 2
//     row of tile    = p (2 kN / kWidth) + 2 Q + e
//
// A thread then holds kWidth neighbouring columns in each *band* of 4 kWidth, and the epilogue
// works on whole vectors straight from registers, with no shuffle and no shared memory.
#pragma once

#include "ops/device/formula.h"

namespace reprise {

template <class Sum, int kN, int kWidth>
struct Bands {
  static constexpr int kCount = kN / (4 * kWidth);
  /// One warp's 16 rows.
  using Accumulators = Sum[kN / 2];

  static constexpr int row_of_b(int tile_row) {
    constexpr int kRun = 2 * kN / kWidth;
    return tile_row % kRun / 2 * kWidth + tile_row / kRun * 2 + tile_row % 2;
  }
  /// This thread's first column in a band.
  static RP_INLINE int column() { return threadIdx.x % 4 * kWidth; }
  /// The accumulator of its column i there, in its upper or lower row.
  static constexpr int slot(int band, int lower_row, int i) {
    return 4 * (i / 2 * kCount + band) + 2 * lower_row + i % 2;
  }
  static RP_INLINE Vector<Sum, kWidth> vector(const Accumulators& d, int band, int lower_row) {
    return lanes<kWidth>([&](int i) { return d[slot(band, lower_row, i)]; });
  }
};

}  // namespace reprise
