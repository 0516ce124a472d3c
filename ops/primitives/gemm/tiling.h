// The ways to cut a GEMM up for the Hopper kernels, and a guess at the time of each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/jit/arch.h"

namespace reprise {

/// A K tile has this much of each row, at most.
constexpr int64_t kKTileBytes = 128;

struct Tiling {
  enum class Kind {
    kSmallM,       // small_m.cu
    kCooperative,  // persistent.cu, both consumers on each tile
    kPingPong,     // persistent.cu, a tile for each in turn
    kSplitK,       // persistent.cu, cooperative, with two blocks on each tile
  };
  Kind kind;
  int64_t block_m, block_n;
  int64_t cluster;  // blocks that split K, or else multicast B
  int64_t stages_a, stages_b;
  int64_t consumers = 1;                      // of the small-M kernel
  int64_t chunk_stages = 0, chunk_bytes = 0;  // of packed weights, in all stages
  double estimate = 0;                        // of its time, for ranking

  int64_t split_k() const { return kind == Kind::kSmallM || kind == Kind::kSplitK ? cluster : 1; }
  int64_t multicast() const { return cluster / split_k(); }
  int64_t shared_bytes(int64_t k_tiles) const;
};
/// Its name in `--backends` and in tuning results: "narrow" is small-M, "wide" persistent, "turns"
/// ping-pong and "pair" multicast.
std::string to_string(const Tiling& tiling);

/// What the choice depends on.
struct GemmSizes {
  int64_t m, n, k_tiles;
  int64_t epilogue_steps;  // roughly, instructions for each element
  bool reads_cells;        // the epilogue loads an operand for each element
  bool is_conv;
  bool is_split;  // float32, as three MMAs
  bool is_quantised, is_float8;
  bool has_short_rows;          // in its K tiles
  int64_t chunk_row_bytes = 0;  // if the weights are packed: of a chunk, with its factors
};

/// Split float32 and FP8 promote their sums after this many K tiles. Fewer would cost time.
int64_t promotion_tiles(const Tiling& tiling, const GemmSizes& sizes);

/// Best guess first. The set depends only on what the model fixes, never on M.
std::vector<Tiling> rank_tilings(const GemmSizes& sizes, const ArchSpec& card);

}  // namespace reprise
