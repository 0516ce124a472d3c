#include "ops/gemm/tiling.h"

#include <algorithm>

#include "ops/size.h"
#include "runtime/text.h"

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
  }
  return all;
}

// The estimates are in cycles. Their constants were fitted to `infer tune` on an H100.
double estimate_narrow(const Tiling& t, const ProductSizes& sizes, int multiprocessors) {
  const int64_t slices = ceil_div(sizes.slices, t.cluster);
  const int64_t blocks =
      ceil_div(sizes.rows, t.rows) * ceil_div(sizes.columns, t.columns) * t.cluster;
  const int64_t usable = t.cluster > 2 ? multiprocessors - 12 : multiprocessors;
  const auto waves = static_cast<double>(ceil_div(blocks, usable));
  const auto late_bytes =
      static_cast<double>((slices * t.rows + (slices - t.stages_b) * t.columns) * kRowBytes);
  const double products =
      static_cast<double>(slices) * std::max(2.0 * static_cast<double>(t.columns), 100.0);
  const double epilogue =
      static_cast<double>(t.columns * (sizes.epilogue_steps + 6)) / static_cast<double>(t.cluster);
  const double exchange = t.cluster > 1 ? 600.0 + 8.0 * static_cast<double>(t.columns) : 0;
  const double crowding = t.shared_bytes(sizes.slices) > kHalfShared ? 2000 : 0;
  return 3000 + waves * (std::max(late_bytes / 50, products) + epilogue + exchange + crowding) +
         (waves - 1) * 1200;
}

double estimate_wide(const Tiling& t, const ProductSizes& sizes, int multiprocessors) {
  const int64_t tiles =
      ceil_div(sizes.rows, t.rows * t.cluster) * ceil_div(sizes.columns, t.columns);
  const auto turns = static_cast<double>(ceil_div(tiles, multiprocessors / t.cluster));
  const auto elements = static_cast<double>(t.rows * t.columns);
  const auto fetched = static_cast<double>((t.rows + t.columns / t.cluster) * kRowBytes);
  const double per_slice =
      std::max({elements / 32, fetched / 48, static_cast<double>(t.rows * (64 + t.columns)) / 56});
  const double products = static_cast<double>(sizes.slices) * per_slice;
  const double epilogue = elements * std::max(static_cast<double>(sizes.epilogue_steps) / 110,
                                              static_cast<double>(sizes.bytes_per_element) / 28);
  const double start = 5000 + (t.cluster > 1 ? 500 : 0);
  if (t.kind == Kind::kSplitRows) return start + turns * (products + epilogue + 200);
  return start + products + (turns - 1) * (std::max(products, epilogue) + 100) + 1.3 * epilogue;
}

}  // namespace

int64_t Tiling::shared_bytes(int64_t slices) const {
  const int64_t tiles = (stages_a * rows + stages_b * columns) * kRowBytes;
  if (kind != Kind::kNarrow) return tiles + 16 * stages_a;
  const int64_t inbox = cluster > 1 ? round_up(columns / 8, cluster) * 128 * 16 : 16;
  return tiles + inbox + 16 * (ceil_div(slices, cluster) + 1);
}

std::string to_string(const Tiling& t) {
  if (t.kind == Kind::kNarrow)
    return text("narrow/{}x{}-split{}-a{}b{}", t.rows, t.columns, t.cluster, t.stages_a,
                t.stages_b);
  return text("wide/{}x{}{}{}", t.rows, t.columns, t.kind == Kind::kTakesTurns ? "-turns" : "",
              t.cluster > 1 ? "-pair" : "");
}

std::vector<Tiling> rank_tilings(const ProductSizes& sizes, int multiprocessors) {
  std::vector<Tiling> all = all_tilings(sizes);
  std::ranges::stable_sort(all, {}, [&](const Tiling& t) {
    return (t.kind == Kind::kNarrow ? estimate_narrow : estimate_wide)(t, sizes, multiprocessors);
  });
  return all;
}

}  // namespace reprise
