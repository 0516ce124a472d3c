#include "ops/primitives/gemm/tiling.h"

#include <algorithm>
#include <cmath>

#include "ops/ir/size.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

using Kind = Tiling::Kind;

void add_small_m(const GemmSizes& sizes, int64_t block_n, int64_t split_k, int64_t consumers,
                 const ArchSpec& card, std::vector<Tiling>& all) {
  constexpr int64_t kMostKTiles = 64;
  const int64_t k_tiles = ceil_div(sizes.k_tiles, split_k);
  const bool every_block_has_work =
      (split_k - 1) * k_tiles + consumers <= sizes.k_tiles && split_k <= block_n / 8;
  if (!every_block_has_work || k_tiles > kMostKTiles || (split_k > 1 && k_tiles < 2)) return;
  for (const int64_t budget : {card.shared_bytes_for(2), card.shared_bytes}) {
    // Give up stages of A first: weights that are fetched early cost no time at all.
    Tiling tiling{Kind::kSmallM, 64, block_n, split_k, k_tiles, k_tiles, consumers};
    while (tiling.shared_bytes(sizes.k_tiles) > budget && tiling.stages_b > 1 + 2 * consumers) {
      if (tiling.stages_a > 4 * consumers || tiling.stages_a == tiling.stages_b) {
        --tiling.stages_a;
      } else {
        --tiling.stages_b;
      }
    }
    if (tiling.shared_bytes(sizes.k_tiles) > budget) continue;
    all.push_back(tiling);
    if (tiling.stages_a == k_tiles) return;
  }
}

void add_persistent(Kind kind, int64_t block_m, int64_t block_n, const ArchSpec& card,
                    std::vector<Tiling>& all) {
  const int64_t stages =
      std::min<int64_t>((card.shared_bytes - 256) / ((block_m + block_n) * kKTileBytes), 8);
  for (const int64_t cluster : {1, 2})
    all.push_back({kind, block_m, block_n, cluster, stages, stages});
}

void add_split_k(const GemmSizes& sizes, int64_t block_n, const ArchSpec& card,
                 std::vector<Tiling>& all) {
  constexpr int64_t kLeastKTiles = 16;
  if (sizes.k_tiles < kLeastKTiles || sizes.k_tiles % 2 != 0) return;
  Tiling tiling{Kind::kSplitK, 128, block_n, 2, 8, 8};
  while (tiling.shared_bytes(sizes.k_tiles) > card.shared_bytes)
    tiling.stages_a = --tiling.stages_b;
  all.push_back(tiling);
}

/// Beside its sums, a consumer's thread may hold promoted ones, scales, or fragments of A.
bool fits_registers(const Tiling& t, const GemmSizes& sizes) {
  const int64_t sums =
      t.block_m * t.block_n / (t.kind == Kind::kPingPong || t.kind == Kind::kSmallM ? 128 : 256);
  if (sizes.is_float8 && sizes.k_tiles > promotion_tiles(t, sizes) * t.split_k()) return sums <= 96;
  if (sizes.is_quantised) return sums <= 160;
  return !sizes.is_split ||
         (t.block_m == (t.kind == Kind::kSmallM || t.kind == Kind::kPingPong ? 64 : 128) &&
          t.block_n <= 192);
}

/// The producer takes registers and shared memory, and a block's share of K starts with a chunk.
std::vector<Tiling> for_packed_weights(std::span<const Tiling> all, const GemmSizes& sizes,
                                       const ArchSpec& card) {
  std::vector<Tiling> kept;
  for (Tiling t : all) {
    if (t.kind == Kind::kSmallM || t.multicast() > 1 || t.block_n % 64 != 0 || t.block_n > 128 ||
        (t.split_k() > 1 && sizes.k_tiles % 8 != 0))
      continue;
    t.chunk_stages = t.block_m > 128 ? 2 : 3;
    t.chunk_bytes = t.chunk_stages * t.block_n * sizes.chunk_row_bytes;
    while (t.shared_bytes(sizes.k_tiles) > card.shared_bytes) t.stages_a = --t.stages_b;
    kept.push_back(t);
  }
  return kept;
}

std::vector<Tiling> all_tilings(const GemmSizes& sizes, const ArchSpec& card) {
  std::vector<Tiling> all;
  const auto wastes_little = [&](int64_t block_n, int64_t least) {
    return round_up(sizes.n, block_n) <= std::max(sizes.n * 9 / 8, round_up(sizes.n, least));
  };
  for (const int64_t block_n : {16, 32, 48, 64, 96, 128}) {
    if (!wastes_little(block_n, 16)) continue;
    for (const int64_t split_k : {1, 2, 3, 4, 6, 8}) {
      add_small_m(sizes, block_n, split_k, 1, card, all);
      if (sizes.is_split && block_n <= 96) add_small_m(sizes, block_n, split_k, 2, card, all);
    }
  }
  for (const int64_t block_n : {64, 96, 128, 160, 192, 256}) {
    if (!wastes_little(block_n, 64)) continue;
    add_persistent(Kind::kCooperative, 128, block_n, card, all);
    add_persistent(Kind::kPingPong, 64, block_n, card, all);
    if (block_n > 192) continue;
    add_persistent(Kind::kCooperative, 256, block_n, card, all);
    add_persistent(Kind::kPingPong, 128, block_n, card, all);
    add_split_k(sizes, block_n, card, all);
  }
  std::erase_if(all, [&](const Tiling& t) { return !fits_registers(t, sizes); });
  return sizes.chunk_row_bytes > 0 ? for_packed_weights(all, sizes, card) : all;
}

// The estimates are in microseconds, less what every launch costs. Their constants are fitted
// to what `infer tune` measured for the benchmark workloads and other sizes of them, on an H200.

double real(int64_t value) { return static_cast<double>(value); }
double kilobytes(int64_t tile_rows) { return real(tile_rows * kKTileBytes) / 1e3; }

double estimate_small_m(const Tiling& t, const GemmSizes& sizes, const ArchSpec& card) {
  constexpr int64_t kLostToClusters = 12;  // large clusters do not pack every multiprocessor
  const int64_t k_tiles = ceil_div(sizes.k_tiles, t.cluster);
  const int64_t blocks = ceil_div(sizes.m, t.block_m) * ceil_div(sizes.n, t.block_n) * t.cluster;
  const double waves = real(ceil_div(
      blocks, t.cluster > 2 ? card.multiprocessors - kLostToClusters : card.multiprocessors));
  const bool starts_late = t.shared_bytes(sizes.k_tiles) > card.shared_bytes_for(2);

  // A second consumer hides the split of A, as a second block does, but leaves no room for one.
  const bool is_alone = starts_late || t.consumers > 1 || (sizes.is_split && t.block_n > 64);
  const double splitters = t.consumers > 1 || (waves > 1 && !is_alone) ? 2 : 1;
  const double fetching =
      0.012 * kilobytes(k_tiles * t.block_m + (k_tiles - t.stages_b) * t.block_n);
  const double mmas =
      real(k_tiles) * (sizes.is_split ? std::max(0.27 / splitters, 0.03 + 0.0018 * real(t.block_n))
                                      : 0.0012 * real(t.block_n));
  const double weights = starts_late ? 0.0073 * kilobytes(t.stages_b * t.block_n) : 0;
  const double exchange = t.cluster > 1 ? 0.4 + 0.0083 * real(t.block_n) : 0;
  const double epilogue = 0.00049 * real(t.block_n * (sizes.epilogue_steps + 6)) / real(t.cluster);
  const double resident = real(card.shared_bytes / t.shared_bytes(sizes.k_tiles));
  const double crowding = sizes.is_split && waves > 1 ? 1.4 : 1;
  return waves * (crowding * std::max(fetching, mmas) + weights + exchange + epilogue) +
         (waves - 1) * (is_alone ? 1.7 : 0.022) +
         (is_alone ? 0 : 1.7 * std::floor((waves - 1) / resident));
}

double estimate_persistent(const Tiling& t, const GemmSizes& sizes, const ArchSpec& card) {
  const bool multicasts = t.multicast() > 1;
  const int64_t tiles = ceil_div(sizes.m, t.block_m * t.multicast()) * ceil_div(sizes.n, t.block_n);
  const double rounds = real(ceil_div(tiles, card.multiprocessors / t.cluster));
  const double elements = real(t.block_m * t.block_n) / 1e4;

  // Splitting A takes longer than a narrow tile's MMAs, and in ping-pong nothing hides it.
  const double split_k_tile = t.kind == Kind::kPingPong ? std::max(0.25, 0.09 + 0.25 * elements)
                                                        : std::max(0.35, 0.11 + 0.21 * elements);
  // A K tile is bound by the tensor cores, by the L2 cache, by wgmma's reads of shared memory, or
  // by its producer.
  const double k_tile =
      std::max({sizes.is_split ? split_k_tile : 0.15 * elements,
                t.chunk_stages > 0 ? 0.15 + 0.0027 * real(t.block_n) : 0.135,
                0.0077 * (kilobytes(t.block_m) + (multicasts ? 0.82 : 1) * kilobytes(t.block_n)),
                0.081 * real(t.block_m * (64 + t.block_n)) / 1e4});
  // Short rows take TMA as long as whole ones, and then nothing else counts.
  const double short_k_tile = 0.00135 * real(t.block_m + t.block_n / t.multicast());
  const double mmas =
      real(sizes.k_tiles / t.split_k()) *
      (sizes.has_short_rows ? short_k_tile : k_tile * (multicasts && sizes.is_conv ? 1.10 : 1));
  // Many accumulators leave few registers for loading a residual ahead.
  const bool is_cramped =
      t.block_m * t.block_n / (t.kind == Kind::kCooperative ? 2 : 1) > int64_t{128} * 96;
  const double loading = !sizes.reads_cells ? 0 : is_cramped ? 0.81 : 0.39;
  const double epilogue =
      elements * ((sizes.is_split ? 0.3 : 0.037) + 0.029 * real(sizes.epilogue_steps) + loading);
  const double start = t.cluster > 1 ? 1.1 : 0.59;
  if (t.kind == Kind::kSplitK) {
    // One round of the narrowest tiles beats its rivals by more than its parts would say.
    const double rest = t.block_n == 64 && rounds == 1 ? -1 : 2.2;
    return rounds * (start + mmas + elements + 0.5 * epilogue + rest);
  }
  if (t.kind == Kind::kCooperative) return start + rounds * (mmas + epilogue + 0.42);
  return start + mmas + (rounds - 1) * (std::max(mmas, 1.4 * epilogue) + 0.073) + 2.8 * epilogue;
}

}  // namespace

int64_t promotion_tiles(const Tiling& tiling, const GemmSizes& sizes) {
  if (sizes.is_float8) return 2;
  return tiling.kind == Kind::kSmallM ? 4 : 6;
}

int64_t Tiling::shared_bytes(int64_t k_tiles) const {
  const int64_t tiles = (stages_a * block_m + stages_b * block_n) * kKTileBytes;
  if (kind != Kind::kSmallM)
    return tiles + chunk_bytes + (kind == Kind::kSplitK ? block_m * block_n * 2 : 16) +
           16 * (stages_a + 1);
  const int64_t inbox =
      cluster > 1 ? round_up(block_n / 8 / consumers, cluster) * consumers * 128 * 16 : 16;
  return tiles + inbox + 16 * (ceil_div(k_tiles, cluster) + 1);
}

std::string to_string(const Tiling& t) {
  if (t.kind == Kind::kSmallM)
    return text("narrow/{}x{}{}-split{}-a{}b{}", t.block_m, t.block_n, t.consumers > 1 ? "-c2" : "",
                t.cluster, t.stages_a, t.stages_b);
  return text("wide/{}x{}{}{}", t.block_m, t.block_n, t.kind == Kind::kPingPong ? "-turns" : "",
              t.split_k() > 1 ? "-split2"
              : t.cluster > 1 ? "-pair"
                              : "");
}

std::vector<Tiling> rank_tilings(const GemmSizes& sizes, const ArchSpec& card) {
  std::vector<Tiling> all = all_tilings(sizes, card);
  for (Tiling& t : all)
    t.estimate = (t.kind == Kind::kSmallM ? estimate_small_m : estimate_persistent)(t, sizes, card);
  std::ranges::stable_sort(all, {}, &Tiling::estimate);
  return all;
}

}  // namespace reprise
