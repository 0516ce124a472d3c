#include "ops/primitives/gemm/tiling.h"

#include <algorithm>

#include "ops/ir/size.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

using Kind = Tiling::Kind;
constexpr int64_t kRowBytes = 128;
constexpr int64_t kAllShared = 227 << 10;
constexpr int64_t kHalfShared = 113 << 10;  // two such blocks fit on a multiprocessor

void add_narrow(const ProductSizes& sizes, int64_t columns, int64_t split,
                std::vector<Tiling>& all) {
  constexpr int64_t kMostSlices = 64;
  const int64_t slices = ceil_div(sizes.slices, split);
  const bool every_block_has_work = (split - 1) * slices < sizes.slices && split <= columns / 8;
  if (!every_block_has_work || slices > kMostSlices || (split > 1 && slices < 2)) return;
  for (const int64_t budget : {kHalfShared, kAllShared}) {
    // Give up stages of A first: weights that are fetched early cost no time at all.
    Tiling tiling{Kind::kNarrow, 64, columns, split, slices, slices};
    while (tiling.shared_bytes(sizes.slices) > budget && tiling.stages_b > 3) {
      if (tiling.stages_a > 4 || tiling.stages_a == tiling.stages_b) {
        --tiling.stages_a;
      } else {
        --tiling.stages_b;
      }
    }
    if (tiling.shared_bytes(sizes.slices) > budget) continue;
    all.push_back(tiling);
    if (tiling.stages_a == slices) return;
  }
}

void add_wide(Kind kind, int64_t rows, int64_t columns, std::vector<Tiling>& all) {
  const int64_t stages = std::min<int64_t>((kAllShared - 256) / ((rows + columns) * kRowBytes), 8);
  for (const int64_t cluster : {1, 2})
    all.push_back({kind, rows, columns, cluster, stages, stages});
}

void add_split_depth(const ProductSizes& sizes, int64_t columns, std::vector<Tiling>& all) {
  constexpr int64_t kLeastSlices = 16;
  if (sizes.slices < kLeastSlices || sizes.slices % 2 != 0) return;
  Tiling tiling{Kind::kSplitDepth, 128, columns, 2, 8, 8};
  while (tiling.shared_bytes(sizes.slices) > kAllShared) tiling.stages_a = --tiling.stages_b;
  all.push_back(tiling);
}

std::vector<Tiling> all_tilings(const ProductSizes& sizes) {
  std::vector<Tiling> all;
  const auto wastes_little = [&](int64_t columns, int64_t least) {
    return round_up(sizes.columns, columns) <=
           std::max(sizes.columns * 9 / 8, round_up(sizes.columns, least));
  };
  for (const int64_t columns : {16, 32, 48, 64, 96, 128}) {
    if (!wastes_little(columns, 16)) continue;
    for (const int64_t split : {1, 2, 3, 4, 6, 8}) add_narrow(sizes, columns, split, all);
  }
  for (const int64_t columns : {64, 96, 128, 160, 192, 256}) {
    if (!wastes_little(columns, 64)) continue;
    add_wide(Kind::kSplitRows, 128, columns, all);
    add_wide(Kind::kTakesTurns, 64, columns, all);
    if (columns > 192) continue;
    add_wide(Kind::kSplitRows, 256, columns, all);
    add_wide(Kind::kTakesTurns, 128, columns, all);
    add_split_depth(sizes, columns, all);
  }
  return all;
}

// The estimates are in microseconds, less what every launch costs. Their constants are fitted
// to what `infer tune` measured for the benchmark workloads and other sizes of them, on an H200.

double real(int64_t value) { return static_cast<double>(value); }
double kilobytes(int64_t tile_rows) { return real(tile_rows * kRowBytes) / 1e3; }

double estimate_narrow(const Tiling& t, const ProductSizes& sizes, int multiprocessors) {
  constexpr int64_t kLostToClusters = 12;  // large clusters do not pack every multiprocessor
  const int64_t slices = ceil_div(sizes.slices, t.cluster);
  const int64_t blocks =
      ceil_div(sizes.rows, t.rows) * ceil_div(sizes.columns, t.columns) * t.cluster;
  const double waves =
      real(ceil_div(blocks, t.cluster > 2 ? multiprocessors - kLostToClusters : multiprocessors));
  const bool starts_late = t.shared_bytes(sizes.slices) > kHalfShared;

  const double fetching = 0.012 * kilobytes(slices * t.rows + (slices - t.stages_b) * t.columns);
  const double products = 0.0012 * real(slices * t.columns);
  const double weights = starts_late ? 0.0073 * kilobytes(t.stages_b * t.columns) : 0;
  const double exchange = t.cluster > 1 ? 0.15 + 0.0083 * real(t.columns) : 0;
  const double epilogue = 0.00049 * real(t.columns * (sizes.epilogue_steps + 6)) / real(t.cluster);
  return waves * (std::max(fetching, products) + weights + exchange + epilogue) +
         (waves - 1) * (starts_late ? 1.7 : 0.022);
}

double estimate_wide(const Tiling& t, const ProductSizes& sizes, int multiprocessors) {
  const bool pairs = t.sharers() > 1;
  const int64_t tiles =
      ceil_div(sizes.rows, t.rows * t.sharers()) * ceil_div(sizes.columns, t.columns);
  const double turns = real(ceil_div(tiles, multiprocessors / t.cluster));
  const double elements = real(t.rows * t.columns) / 1e4;

  // A slice is bound by the tensor cores, by the L2 cache, or by wgmma's reads of shared memory.
  const double slice = std::max(
      {0.15 * elements, 0.0077 * (kilobytes(t.rows) + (pairs ? 0.82 : 1) * kilobytes(t.columns)),
       0.081 * real(t.rows * (64 + t.columns)) / 1e4});
  const double products =
      real(sizes.slices / t.split()) * slice * (pairs && sizes.convolves ? 1.10 : 1);
  // Many accumulators leave few registers for loading a residual ahead.
  const bool is_cramped =
      t.rows * t.columns / (t.kind == Kind::kSplitRows ? 2 : 1) > int64_t{128} * 96;
  const double loading = !sizes.reads_cells ? 0 : is_cramped ? 0.81 : 0.39;
  const double epilogue = elements * (0.037 + 0.029 * real(sizes.epilogue_steps) + loading);
  const double start = t.cluster > 1 ? 1.1 : 0.59;
  if (t.kind == Kind::kSplitDepth)
    return turns * (start + products + elements + 0.5 * epilogue + 2.2);
  if (t.kind == Kind::kSplitRows) return start + turns * (products + epilogue + 0.42);
  return start + products + (turns - 1) * (std::max(products, 1.4 * epilogue) + 0.073) +
         2.8 * epilogue;
}

}  // namespace

int64_t Tiling::shared_bytes(int64_t slices) const {
  const int64_t tiles = (stages_a * rows + stages_b * columns) * kRowBytes;
  if (kind != Kind::kNarrow)
    return tiles + (kind == Kind::kSplitDepth ? rows * columns * 2 : 16) + 16 * (stages_a + 1);
  const int64_t inbox = cluster > 1 ? round_up(columns / 8, cluster) * 128 * 16 : 16;
  return tiles + inbox + 16 * (ceil_div(slices, cluster) + 1);
}

std::string to_string(const Tiling& t) {
  if (t.kind == Kind::kNarrow)
    return text("narrow/{}x{}-split{}-a{}b{}", t.rows, t.columns, t.cluster, t.stages_a,
                t.stages_b);
  return text("wide/{}x{}{}{}", t.rows, t.columns, t.kind == Kind::kTakesTurns ? "-turns" : "",
              t.split() > 1   ? "-split2"
              : t.cluster > 1 ? "-pair"
                              : "");
}

std::vector<Tiling> rank_tilings(const ProductSizes& sizes, int multiprocessors) {
  std::vector<Tiling> all = all_tilings(sizes);
  for (Tiling& t : all)
    t.estimate =
        (t.kind == Kind::kNarrow ? estimate_narrow : estimate_wide)(t, sizes, multiprocessors);
  std::ranges::stable_sort(all, {}, &Tiling::estimate);
  return all;
}

}  // namespace reprise
