// Attention's two GEMMs on wgmma, for one warpgroup's 64 queries.
//
// A head is held in panels of 64 columns, which TMA pads with zeros. A tile's panels follow each
// other in shared memory.
#pragma once

#include "ops/device/hopper.cuh"
#include "ops/primitives/attention/device/online_softmax.cuh"

namespace reprise {

template <class Config>
struct FlashGemms {
  using QkMma = Config::QkMma;
  using PvMma = Config::PvMma;
  static constexpr int kPanelColumns = Config::kPanelColumns;  // of P V's result
  static constexpr int kHeadDim = Flash<Config>::kHeadDim;
  static constexpr int kBlockM = Flash<Config>::kBlockM;
  static constexpr int kBlockN = Flash<Config>::kBlockN;

  static constexpr int kPanels = (kHeadDim + 64 - 1) / 64;
  using QueryTile = char[kPanels][kBlockM * kSwizzleBytes];
  using KeyTile = char[kPanels][kBlockN * kSwizzleBytes];  // or values
  using Scores = float[kBlockN / 2];
  using Probabilities = uint32_t[kBlockN / 16][4];
  using Results = float[kPanels * kPanelColumns / 2];

  template <class Tile>
  static RP_INLINE void load_panels(const Tile& tile, const TensorMap& map, Barrier done, int row,
                                    int head, int batch) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      tma_load(shared_address(tile[panel]), map, done, panel * 64, row, head, batch);
  }

  static RP_INLINE void start_qk(const QueryTile& q, int first_row, const KeyTile& k,
                                 Scores& scores) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < (kHeadDim + 15) / 16; ++step) {
      const uint64_t along = descriptor_step(step % 4 * 32);
      QkMma::wgmma(scores,
                   tile_descriptor(shared_address(q[step / 4]) + first_row * kSwizzleBytes) + along,
                   tile_descriptor(shared_address(k[step / 4])) + along, step > 0);
    }
    wgmma_commit();
  }

  static RP_INLINE void start_pv(const KeyTile& v, const Probabilities& p, Results& out) {
    pin(out);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kBlockN / 16; ++step) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        PvMma::wgmma_nn(
            reinterpret_cast<float (&)[kPanelColumns / 2]>(out[panel * kPanelColumns / 2]), p[step],
            tile_descriptor(shared_address(v[panel])) + descriptor_step(step * 16 * kSwizzleBytes),
            true);
      }
    }
    wgmma_commit();
  }
};

}  // namespace reprise
