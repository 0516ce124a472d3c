// What the two Hopper GEMM kernels share: their tiles, and how TMA loads them. A convolution is an
// implicit GEMM: only the way to load A differs.
//
// For each K tile, TMA brings kBlockM rows of A and kBlockN rows of B, kRowBytes of each. B's
// tensor map puts its rows in the order of bands.cuh. With kGated (a GLU), the second half of a
// tile's Q come from the second half of B. So a tile makes half as many columns, and a thread holds
// each one's partner kOutBands bands further on.
#pragma once

#include "ops/device/hopper.cuh"
#include "ops/primitives/gemm/device/bands.cuh"
#include "ops/primitives/gemm/device/window.h"
#include "ops/primitives/quantise/device/range_finder.cuh"

namespace reprise {

template <class Config>
struct GemmTile {
  using Args =
      Config::Args;  // m, n, out, out_pitch, out_height, out_width, next_weights, next_bytes
  using Index = Config::Index;
  using Mma = Config::Mma;
  using Sum = Mma::Sum;
  using Epilogue = Config::Epilogue;
  using Copy = Config::Copy;
  static constexpr int kBlockM = Config::kBlockM;
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kBlockK = Config::kBlockK;
  static constexpr int kKTiles = Config::kKTiles;
  static constexpr bool kGated = Config::kGated;
  static constexpr bool kIsConv = Config::kIsConv;
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kChannels = Config::kChannels;  // the K of one tap
  static constexpr int kGroupN = Config::kGroupN;      // the columns of each group, or 0

  static constexpr int kRowBytes = kBlockK * sizeof(typename Mma::Element);
  static constexpr int kKTilesPerTap = (kChannels + kBlockK - 1) / kBlockK;

  static constexpr int kWidth = Epilogue::kWidth;
  using Layout = Bands<Sum, kBlockN, kWidth>;
  static constexpr int kOutN = kGated ? kBlockN / 2 : kBlockN;
  static constexpr int kOutBands = Layout::kCount / (kGated ? 2 : 1);
  static constexpr int kTileABytes = kBlockM * kRowBytes;
  static constexpr int kLoadedABytes = Config::kLoadedRows * kRowBytes;  // less, if M is less
  static constexpr int kTileBBytes = kBlockN * kRowBytes;

  using Accumulators = Layout::Accumulators;

  /// This thread's upper row among its warpgroup's 64.
  static RP_INLINE int row_in_group() {
    return threadIdx.x % kWarpgroupThreads / 32 * 16 + threadIdx.x % 32 / 4;
  }
  /// TMA is slow to fill rows past the end with zeros, so the last tile moves up to end with M.
  static RP_INLINE int first_loaded(const Args& args, int tile_row) {
    return max(min(tile_row, int(args.m) - kBlockM), 0);
  }
  /// The row at this place of a tile, or M if it is the tile before's.
  static RP_INLINE Index row_at(const Args& args, int tile_row, int place) {
    const int row = first_loaded(args, tile_row) + place;
    return row < tile_row ? args.m : row;
  }
  static RP_INLINE int group_of(int column) { return kGroupN > 0 ? column / max(kGroupN, 1) : 0; }
  static RP_INLINE bool has_column(const Args& args, Index column) {
    return args.n % kOutN == 0 || column < args.n;
  }

  template <class Result>
  static RP_INLINE void store(const Args& args, Index row, Index column, const Result& result,
                              RangeFinder<Config>& range) {
    if (row >= args.m) return;
    range.add(result);
    store_vector(args.out + row * args.out_pitch + column, result);
    store_copy<Copy>(args, row, column, result);
  }

  /// Loads the tiles of A for the tile of the result that starts at `row` and `column`.
  class LoadA {
   public:
    RP_INLINE LoadA(const Args& args, int row, int column)
        : row_(first_loaded(args, row)), group_(group_of(column)) {
      if constexpr (kIsConv) {
        const int line = quotient(row_, int(args.out_width));
        image_ = quotient(line, int(args.out_height));
        x_ = (row_ - line * args.out_width) * kWindow.stride_x - kWindow.pad_x;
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
    int row_, group_, x_, y_, image_;
  };

  /// Where a K tile starts in a row of B. If a tap's channels end inside a K tile, A is zero from
  /// there. Split weights are padded to match.
  static RP_INLINE int k_of(uint32_t k_tile) {
    if (Mma::kTerms > 1) return k_tile * kBlockK;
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
};

}  // namespace reprise
