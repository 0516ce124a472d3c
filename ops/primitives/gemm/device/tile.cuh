// What the two Hopper GEMM kernels share: fetching tiles, multiplying them, and the epilogue's view
// of the accumulators. A convolution is the same product with another way to fetch A.
//
// Depth is cut into slices of 64. For each, TMA brings a tile of A (rows) and one of B (columns).
//
// wgmma gives each thread two rows, eight apart, and of each row the column pairs 2q + 8j, where q
// is the thread's place in its quad. Pairs are too small to store well. So B's tensor map fetches
// its rows in another order, which costs nothing:
//
//     row of B       = kWidth Q + 2 p + e        Q < kTileColumns / kWidth, p < kWidth / 2, e < 2
//     row of tile    = p (2 kTileColumns / kWidth) + 2 Q + e
//
// A thread then holds kWidth neighbouring columns in each *band* of 4 kWidth, and the epilogue
// works on whole vectors straight from registers, with no shuffle and no shared memory.
//
// With kPaired, the second half of a tile's Q come from the second half of B. So a tile makes half
// as many columns, and a thread holds each one's partner kBands / 2 bands further on.
#pragma once

#include "generated.h"
#include "ops/device/hopper.cuh"

namespace reprise {

constexpr int kWidth = Epilogue::kWidth;
constexpr int kBands = kTileColumns / (4 * kWidth);
constexpr int kResultColumns = kPaired ? kTileColumns / 2 : kTileColumns;
constexpr int kResultBands = kPaired ? kBands / 2 : kBands;
constexpr int kTileABytes = kTileRows * kTileRowBytes;
constexpr int kTileBBytes = kTileColumns * kTileRowBytes;

/// 64 rows of a tile, across one warpgroup.
using Accumulators = float[kTileColumns / 2];

RP_INLINE Vector<float, kWidth> band_of(const Accumulators& d, int band, int lower_row) {
  return lanes<kWidth>(
      [&](int i) { return d[4 * (i / 2 * kBands + band) + 2 * lower_row + i % 2]; });
}

/// This thread's upper row among its warpgroup's 64, and its first column in a band.
RP_INLINE int row_in_group() {
  return threadIdx.x % kGroupThreads / 32 * 16 + threadIdx.x % 32 / 4;
}
RP_INLINE int column_in_band() { return threadIdx.x % 4 * kWidth; }
RP_INLINE bool has_column(const Args& args, Index column) {
  return args.columns % kResultColumns == 0 || column < args.columns;
}

/// Fetches the tiles of A for the tile of the result that starts at `row` and `column`.
class RowFetcher {
 public:
  RP_INLINE RowFetcher(const Args& args, int row, int column) : row_(row) {
    if constexpr (kGroupColumns > 0) group_ = column / max(kGroupColumns, 1);
    if constexpr (kConvolves) {
      const int line = quotient(row, int(args.out_width));
      image_ = quotient(line, int(args.out_height));
      x_ = (row - line * args.out_width) * kWindow.stride_x - kWindow.pad_x;
      y_ = (line - image_ * args.out_height) * kWindow.stride_y - kWindow.pad_y;
    }
  }

  RP_INLINE void operator()(uint32_t to, const TensorMap& a, Barrier done, uint32_t slice) const {
    if constexpr (kConvolves) {
      const uint32_t tap = slice / kSlicesPerTap;
      fetch_tap(to, a, done, slice % kSlicesPerTap * kTileDepth, x_, y_, image_,
                tap % kWindow.width * kWindow.dilation_x,
                group_ + tap / kWindow.width * kWindow.dilation_y);
    } else {
      fetch(to, a, done, slice * kTileDepth, row_);
    }
  }

 private:
  int row_, x_, y_, image_, group_ = 0;
};

/// Where a slice starts in a row of B. If a tap's channels end inside a slice, A is zero from
/// there.
RP_INLINE int depth_of(uint32_t slice) {
  return slice / kSlicesPerTap * kChannels + slice % kSlicesPerTap * kTileDepth;
}

RP_INLINE void fetch_columns(uint32_t to, const TensorMap& b, Barrier done, int slice, int column) {
  if constexpr (kPaired) {
    fetch(to, b, done, depth_of(slice), 0, column / kWidth, 0, 0);
  } else {
    fetch(to, b, done, depth_of(slice), 0, column / kWidth, 0);
  }
}

/// Writes sums into the shared memory of the block `rank`, and counts them on its barrier.
RP_INLINE void send(uint32_t to, Barrier done, int rank, const Vector<float, 4>& sums) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(in_block(to, rank)),
      "r"(in_block(done.address, rank)), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3])
      : "memory");
}

/// Waits for all products. ptxas 13.0 can move an epilogue's conversion of the sums to the top of
/// its basic block, past a wait there. So a branch that is never taken ends the wait's block.
template <int kStrips>
RP_INLINE void finish_products(Accumulators (&d)[kStrips]) {
  asm volatile(
      "{ .reg .pred never; .reg .u32 bytes;\n"
      "again: wgmma.wait_group.sync.aligned 0;\n"
      "mov.u32 bytes, %dynamic_smem_size; setp.eq.u32 never, bytes, 0; @never bra.uni again; }" ::
          : "memory");
#pragma unroll
  for (Accumulators& strip : d) pin(strip);
}

/// Starts one slice's products for kStrips strips of 64 rows.
template <int kStrips>
RP_INLINE void multiply_slice(Accumulators (&d)[kStrips], uint32_t tile_a, uint32_t tile_b,
                              bool accumulate) {
  const uint64_t a = tile_descriptor(tile_a);
  const uint64_t b = tile_descriptor(tile_b);
  wgmma_begin();
#pragma unroll
  for (int k = 0; k < kTileDepth / 16; ++k) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      wgmma(d[strip], a + descriptor_step(strip * 64 * kTileRowBytes + 32 * k),
            b + descriptor_step(32 * k), accumulate || k > 0);
    }
  }
  wgmma_commit();
}

}  // namespace reprise
