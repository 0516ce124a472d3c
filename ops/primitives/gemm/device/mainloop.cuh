// A consumer warpgroup's wgmmas over the K tiles of one tile of the result. tile.cuh has the
// layout.
//
// For each K tile call add(), which returns with that tile's MMAs in flight. Then call finish() and
// unscale(), which leave the sums in the accumulators.
#pragma once

#include "ops/primitives/gemm/device/split_a.cuh"
#include "ops/primitives/gemm/device/tile.cuh"

namespace reprise {

/// For kStrips strips of 64 rows, and at most kKTiles K tiles that lie kStep apart.
template <class Config, int kStrips, int kKTiles, int kStep = 1>
class Mainloop {
  using Args = Config::Args;
  using Mma = Config::Mma;
  using Tile = GemmTile<Config>;
  static_assert(Mma::kTerms == 1);

  static constexpr int kSums = Tile::kBlockN / 2;
  /// Sums of FP8 products keep only about 14 bits in the tensor cores.
  static constexpr int kPromotionTiles = Config::kPromotionTiles;
  static constexpr bool kPromotes =
      kSame<typename Mma::Element, Float8E4M3FN> && kKTiles > kPromotionTiles;

 public:
  using Accumulators = Tile::Accumulators[kStrips];
  /// What it holds in each thread, in the loop and after it.
  static constexpr int kEpilogueRegisters = kStrips * kSums;
  static constexpr int kRegisters = kEpilogueRegisters * (kPromotes ? 2 : 1);

  RP_INLINE Mainloop(const Args& /*args*/, int /*column*/, int /*first_k_tile*/) {}

  RP_INLINE void add(Accumulators& d, uint32_t tile_a, uint32_t tile_b, int k_tile) {
    const uint64_t a = tile_descriptor<Tile::kRowBytes>(tile_a);
    const uint64_t b = tile_descriptor<Tile::kRowBytes>(tile_b);
    const bool starts_afresh = (kPromotes ? k_tile % kPromotionTiles : k_tile) == 0;
    if constexpr (kPromotes) {
      if (starts_afresh && k_tile > 0) {
        wait(d);
#pragma unroll
        for (int i = 0; i < kStrips * kSums; ++i) totals_[i] += d[i / kSums][i % kSums];
      }
    }
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < Tile::kBlockK / Mma::kK; ++k) {
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        Mma::wgmma(d[strip], a + descriptor_step(strip * 64 * Tile::kRowBytes + 32 * k),
                   b + descriptor_step(32 * k), !starts_afresh || k > 0);
      }
    }
    wgmma_commit();
  }

  RP_INLINE void finish(Accumulators& d) {
    wait(d);
#pragma unroll
    for (int i = 0; kPromotes && i < kStrips * kSums; ++i) d[i / kSums][i % kSums] += totals_[i];
  }

  RP_INLINE void unscale(Accumulators& /*d*/) {}

 private:
  static RP_INLINE void wait(Accumulators& d) {
    wgmma_wait_all();
#pragma unroll
    for (auto& strip : d) pin(strip);
  }

  typename Mma::Sum totals_[kPromotes ? kStrips * kSums : 1] = {};
};

/// Split float32, which has registers for one strip. Its Config also has kHasKScales, and its Args
/// column_roots and k_scales.
template <class Config, int kKTiles, int kStep>
  requires(Config::Mma::kTerms == 3)
class Mainloop<Config, 1, kKTiles, kStep> {
  using Args = Config::Args;
  using Mma = Config::Mma;
  using Tile = GemmTile<Config>;
  using Layout = Tile::Layout;
  using Strip = SplitStrip<Config::kHasKScales>;

  static constexpr int kSums = Tile::kBlockN / 2;
  static constexpr int kPromotionTiles = Config::kPromotionTiles;
  static constexpr bool kPromotes = kKTiles > kPromotionTiles;
  static constexpr int kSumRegisters = kPromotes ? 2 * kSums : kSums;
  /// Where registers allow, a K tile is split while the MMAs of the one before it run. Otherwise
  /// only the other consumer's MMAs hide that.
  static constexpr bool kSplitsAhead = kStep == 1 && kSumRegisters <= 128;
  static constexpr int kLoopRegisters = kSumRegisters + (kSplitsAhead ? 64 : 48);
  static constexpr bool kLoadsRootsAhead = kLoopRegisters + kSums / 2 <= (kStep == 1 ? 200 : 136);

 public:
  using Accumulators = Tile::Accumulators[1];
  static constexpr int kRegisters = kLoopRegisters + (kLoadsRootsAhead ? kSums / 2 : 0);
  static constexpr int kEpilogueRegisters = kSums + 24;

  RP_INLINE Mainloop(const Args& args, int column, int first_k_tile)
      : args_(args),
        column_(column),
        k_scales_(args.k_scales +
                  (Tile::group_of(column) * Tile::kKTiles + first_k_tile) * Tile::kBlockK) {
    if constexpr (kLoadsRootsAhead) load_roots();
  }

  RP_INLINE void add(Accumulators& d, uint32_t tile_a, uint32_t tile_b, int k_tile) {
    if constexpr (!kSplitsAhead) wait(d);
    const uint32_t rows = tile_a + threadIdx.x % kWarpgroupThreads / 32 * 16 * kSwizzleBytes;
    auto a = strip_.split(rows, k_scales_ + k_tile * kStep * Tile::kBlockK, k_tile);
    if constexpr (kSplitsAhead) {
      wait(d);
#pragma unroll
      for (int k = 0; k < 2; ++k)
        replace_fragments(held_.hi[k], a.hi[k]), replace_fragments(held_.lo[k], a.lo[k]);
      a = held_;
    }
    if constexpr (kPromotes) {
      strip_.rescale(k_tile, d[0], totals_);
    } else {
      strip_.rescale(k_tile, d[0]);
    }
    const bool starts_afresh = k_tile % kPromotionTiles == 0;
    if (kPromotes && starts_afresh && k_tile > 0) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) totals_[i] += d[0][i];
    }
    pin(d[0]);
    wgmma_fence();
    // The small terms go first, while fresh sums have less to truncate.
#pragma unroll
    for (int step = 0; step < 6; ++step) {
      const int term = step / 2;
      const int k = step % 2;
      const uint64_t b =
          tile_descriptor(tile_b) + descriptor_step(32 * k + (term == 1) * kSwizzleBytes / 2);
      Mma::wgmma(d[0], term == 0 ? a.lo[k] : a.hi[k], b, !starts_afresh || step > 0);
    }
    wgmma_commit();
  }

  RP_INLINE void finish(Accumulators& d) {
    wait(d);
#pragma unroll
    for (int i = 0; kPromotes && i < kSums; ++i) d[0][i] += totals_[i];
    if constexpr (!kLoadsRootsAhead) load_roots();
  }

  RP_INLINE void unscale(Accumulators& d) {
#pragma unroll
    for (int band = 0; band < Layout::kCount; ++band) {
#pragma unroll
      for (int i = 0; i < 2 * Tile::kWidth; ++i) {
        float& sum = d[0][Layout::slot(band, i % 2, i / 2)];
        sum = strip_.unscaled(sum, i % 2, roots_[band][i / 2]);
      }
    }
  }

 private:
  static RP_INLINE void wait(Accumulators& d) { wgmma_wait_all(), pin(d[0]); }

  /// There are spare roots past the last column.
  RP_INLINE void load_roots() {
#pragma unroll
    for (int band = 0; band < Layout::kCount; ++band) {
      const int row_of_b = band / Tile::kOutBands * args_.n + column_ +
                           band % Tile::kOutBands * 4 * Tile::kWidth + Layout::column();
      roots_[band] = load_vector<Tile::kWidth>(args_.column_roots + row_of_b);
    }
  }

  const Args& args_;
  int column_;
  const float* k_scales_;
  Strip strip_;
  typename Strip::Fragments held_ = {};
  float totals_[kSums] = {};
  Vector<float, Tile::kWidth> roots_[Layout::kCount];
};

}  // namespace reprise
