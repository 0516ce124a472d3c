// Attention's two products on wgmma, for one warpgroup's 64 queries.
//
// A head is held in panels of 64 columns, which TMA pads with zeros. A tile's panels follow each
// other in shared memory.
#pragma once

#include "ops/device/hopper.cuh"
#include "ops/primitives/attention/device/online_softmax.cuh"

namespace reprise {

constexpr int kPanels = (kHeadSize + kTileDepth - 1) / kTileDepth;
using QueryTile = char[kPanels][kQueries * kTileRowBytes];
using KeyTile = char[kPanels][kKeys * kTileRowBytes];  // or values
using Scores = float[kKeys / 2];
using Weights = uint32_t[kKeys / 16][4];
using Results = float[kPanels * kPanelColumns / 2];

template <class Tile>
RP_INLINE void fetch_panels(const Tile& tile, const TensorMap& map, Barrier done, int row, int head,
                            int batch) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel)
    fetch(shared_address(tile[panel]), map, done, panel * kTileDepth, row, head, batch);
}

RP_INLINE void start_scores(const QueryTile& q, int first_row, const KeyTile& k, Scores& scores) {
  wgmma_begin();
#pragma unroll
  for (int step = 0; step < (kHeadSize + 15) / 16; ++step) {
    const uint64_t along = descriptor_step(step % 4 * 32);
    multiply_keys(scores,
                  tile_descriptor(shared_address(q[step / 4]) + first_row * kTileRowBytes) + along,
                  tile_descriptor(shared_address(k[step / 4])) + along, step > 0);
  }
  wgmma_commit();
}

RP_INLINE void start_values(const KeyTile& v, const Weights& weights, Results& out) {
  pin(out);
  wgmma_begin();
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      multiply_values(
          reinterpret_cast<float (&)[kPanelColumns / 2]>(out[panel * kPanelColumns / 2]),
          weights[step],
          tile_descriptor(shared_address(v[panel])) + descriptor_step(step * 16 * kTileRowBytes));
    }
  }
  wgmma_commit();
}

}  // namespace reprise
