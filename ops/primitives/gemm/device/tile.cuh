// What the two Hopper GEMM kernels share: loading tiles, the MMAs on them, and the epilogue's view
// of the accumulators. A convolution is an implicit GEMM: only the way to load A differs.
//
// For each K tile, TMA brings kBlockM rows of A and kBlockN rows of B, 128 bytes of each.
//
// wgmma gives each thread two rows, eight apart, and of each row the column pairs 2q + 8j, where q
// is the thread's place in its quad. Pairs are too small to store well. So B's tensor map fetches
// its rows in another order, which costs nothing:
//
//     row of B       = kWidth Q + 2 p + e        Q < kBlockN / kWidth, p < kWidth / 2, e < 2
//     row of tile    = p (2 kBlockN / kWidth) + 2 Q + e
//
// A thread then holds kWidth neighbouring columns in each *band* of 4 kWidth, and the epilogue
// works on whole vectors straight from registers, with no shuffle and no shared memory.
//
// With kGated (a GLU), the second half of a tile's Q come from the second half of B. So a tile
// makes half as many columns, and a thread holds each one's partner kBands / 2 bands further on.
#pragma once

#include "ops/device/hopper.cuh"
#include "ops/primitives/gemm/device/window.h"

namespace reprise {

template <class Config>
struct GemmTile {
  using Args = Config::Args;  // m, n, out, out_height, out_width, next_weights, next_bytes
  using Index = Config::Index;
  using Mma = Config::Mma;
  using Epilogue = Config::Epilogue;
  static constexpr int kBlockM = Config::kBlockM;
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kKTiles = Config::kKTiles;
  static constexpr bool kGated = Config::kGated;
  static constexpr bool kIsConv = Config::kIsConv;
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kChannels = Config::kChannels;  // the K of one tap
  static constexpr int kGroupN = Config::kGroupN;      // the columns of each group, or 0

  static constexpr int kBlockK = kSwizzleBytes / sizeof(typename Mma::Element);
  static constexpr int kKTilesPerTap = (kChannels + kBlockK - 1) / kBlockK;

  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kBands = kBlockN / (4 * kWidth);
  static constexpr int kOutN = kGated ? kBlockN / 2 : kBlockN;
  static constexpr int kOutBands = kGated ? kBands / 2 : kBands;
  static constexpr int kTileABytes = kBlockM * kSwizzleBytes;
  static constexpr int kTileBBytes = kBlockN * kSwizzleBytes;

  /// 64 rows of a tile, across one warpgroup.
  using Accumulators = float[kBlockN / 2];

  static RP_INLINE Vector<float, kWidth> band_of(const Accumulators& d, int band, int lower_row) {
    return lanes<kWidth>(
        [&](int i) { return d[4 * (i / 2 * kBands + band) + 2 * lower_row + i % 2]; });
  }

  /// This thread's upper row among its warpgroup's 64, and its first column in a band.
  static RP_INLINE int row_in_group() {
    return threadIdx.x % kWarpgroupThreads / 32 * 16 + threadIdx.x % 32 / 4;
  }
  static RP_INLINE int column_in_band() { return threadIdx.x % 4 * kWidth; }
  static RP_INLINE bool has_column(const Args& args, Index column) {
    return args.n % kOutN == 0 || column < args.n;
  }

  /// Loads the tiles of A for the tile of the result that starts at `row` and `column`.
  class LoadA {
   public:
    RP_INLINE LoadA(const Args& args, int row, int column) : row_(row) {
      if constexpr (kGroupN > 0) group_ = column / max(kGroupN, 1);
      if constexpr (kIsConv) {
        const int line = quotient(row, int(args.out_width));
        image_ = quotient(line, int(args.out_height));
        x_ = (row - line * args.out_width) * kWindow.stride_x - kWindow.pad_x;
        y_ = (line - image_ * args.out_height) * kWindow.stride_y - kWindow.pad_y;
      }
    }

    RP_INLINE void operator()(uint32_t to, const TensorMap& a, Barrier done,
                              uint32_t k_tile) const {
      if constexpr (kIsConv) {
        const uint32_t tap = k_tile / kKTilesPerTap;
        tma_load_im2col(to, a, done, k_tile % kKTilesPerTap * kBlockK, x_, y_, image_,
                        tap % kWindow.width * kWindow.dilation_x,
                        group_ + tap / kWindow.width * kWindow.dilation_y);
      } else {
        tma_load(to, a, done, k_tile * kBlockK, row_);
      }
    }

   private:
    int row_, x_, y_, image_, group_ = 0;
  };

  /// Where a K tile starts in a row of B. If a tap's channels end inside a K tile, A is zero from
  /// there.
  static RP_INLINE int k_of(uint32_t k_tile) {
    return k_tile / kKTilesPerTap * kChannels + k_tile % kKTilesPerTap * kBlockK;
  }

  static RP_INLINE void load_b(uint32_t to, const TensorMap& b, Barrier done, int k_tile,
                               int column) {
    if constexpr (kGated) {
      tma_load(to, b, done, k_of(k_tile), 0, column / kWidth, 0, 0);
    } else {
      tma_load(to, b, done, k_of(k_tile), 0, column / kWidth, 0);
    }
  }

  /// Waits for all MMAs. ptxas 13.0 can move an epilogue's conversion of the sums to the top of
  /// its basic block, past a wait there. So a branch that is never taken ends the wait's block.
  template <int kStrips>
  static RP_INLINE void finish_mmas(Accumulators (&d)[kStrips]) {
    asm volatile(
        "{ .reg .pred never; .reg .u32 bytes;\n"
        "again: wgmma.wait_group.sync.aligned 0;\n"
        "mov.u32 bytes, %dynamic_smem_size; setp.eq.u32 never, bytes, 0; @never bra.uni again; }" ::
            : "memory");
#pragma unroll
    for (Accumulators& strip : d) pin(strip);
  }

  /// Starts one K tile's MMAs for kStrips strips of 64 rows.
  template <int kStrips>
  static RP_INLINE void mma_k_tile(Accumulators (&d)[kStrips], uint32_t tile_a, uint32_t tile_b,
                                   bool accumulate) {
    const uint64_t a = tile_descriptor(tile_a);
    const uint64_t b = tile_descriptor(tile_b);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kBlockK / Mma::kK; ++k) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        Mma::wgmma(d[strip], a + descriptor_step(strip * 64 * kSwizzleBytes + 32 * k),
                   b + descriptor_step(32 * k), accumulate || k > 0);
      }
    }
    wgmma_commit();
  }
};

}  // namespace reprise
