// The ways to cut a product up for the Hopper kernels, and a guess at the time of each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace reprise {

constexpr int64_t kSliceDepth = 64;

struct Tiling {
  enum class Kind {
    kNarrow,      // narrow.cu
    kSplitRows,   // wide.cu, both warpgroups on each tile
    kTakesTurns,  // wide.cu, a tile for each in turn
    kSplitDepth,  // wide.cu, as kSplitRows, with two blocks on each tile
  };
  Kind kind;
  int64_t rows, columns;
  int64_t cluster;  // blocks that share out the depth, or else share B
  int64_t stages_a, stages_b;
  double estimate = 0;  // of its time, for ranking

  int64_t split() const { return kind == Kind::kNarrow || kind == Kind::kSplitDepth ? cluster : 1; }
  int64_t sharers() const { return cluster / split(); }
  int64_t shared_bytes(int64_t slices) const;
};
std::string to_string(const Tiling& tiling);

/// What the choice depends on.
struct ProductSizes {
  int64_t rows, columns, slices;
  int64_t epilogue_steps;  // roughly, instructions for each element
  bool reads_cells;        // the epilogue loads an operand for each element
  bool convolves;
};

/// Best guess first. The set depends only on what the model fixes, never on the rows.
std::vector<Tiling> rank_tilings(const ProductSizes& sizes, int multiprocessors);

}  // namespace reprise
