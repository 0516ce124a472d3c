// Flash attention on wgmma. online_softmax.cuh has the layout.
//
// A block is one warpgroup, whose first thread fetches K and V a tile ahead. A head is held in
// panels of 64 columns, which TMA pads with zeros. Several blocks share a multiprocessor, so one's
// softmax overlaps another's products.
#include "ops/attention/device/online_softmax.cuh"
#include "ops/device/hopper.cuh"

namespace reprise {

constexpr int kPanels = (kHeadSize + kTileDepth - 1) / kTileDepth;

struct Shared {
  char q[kPanels][kQueries * kTileRowBytes];
  char k[kStages][kPanels][kKeys * kTileRowBytes];
  char v[kStages][kPanels][kKeys * kTileRowBytes];
  float key_bias[2][kKeys];
  uint64_t k_full[kStages], v_full[kStages];
};
static_assert(sizeof(Shared) <= kSharedBytes && kKeys <= kGroupThreads);

extern "C" __global__ __launch_bounds__(kGroupThreads, kBlocksPerMultiprocessor) void flash_wgmma(
    const __grid_constant__ Args args, const __grid_constant__ TensorMap q,
    const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Barrier k_full{shared_address(shared.k_full)};
  const Barrier v_full{shared_address(shared.v_full)};
  const Place place(args);
  const bool fetches = threadIdx.x == 0;

  const auto fetch_panels = [&](const auto& panels, const TensorMap& map, Barrier done, int row,
                                int head) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      fetch(shared_address(panels[panel]), map, done, panel * kTileDepth, row, head, place.batch);
  };
  const auto fetch_keys = [&](int tile) {
    const Barrier done = k_full[tile % kStages];
    done.expect(sizeof(shared.k[0]) + (tile == 0 ? sizeof(shared.q) : 0));
    if (tile == 0) fetch_panels(shared.q, q, done, place.first_query, place.head);
    fetch_panels(shared.k[tile % kStages], k, done, tile * kKeys, place.key_head);
  };
  const auto fetch_values = [&](int tile) {
    v_full[tile % kStages].expect(sizeof(shared.v[0]));
    fetch_panels(shared.v[tile % kStages], v, v_full[tile % kStages], tile * kKeys, place.key_head);
  };

  if (fetches) {
    for (int stage = 0; stage < kStages; ++stage) k_full[stage].init(1), v_full[stage].init(1);
    prefetch(q), prefetch(k), prefetch(v);
  }
  __syncthreads();
  let_next_kernel_start();
  wait_for_inputs();
  if (fetches) {
    for (int tile = 0; tile < kStages && tile < place.tiles; ++tile)
      fetch_keys(tile), fetch_values(tile);
  }

  OnlineSoftmax softmax;
  float out[kPanels * kPanelColumns / 2] = {};
  for (int tile = 0; tile < place.tiles; ++tile) {
    const int stage = tile % kStages;
    const int parity = tile / kStages % 2;
    const float key_bias = place.key_bias(args, tile * kKeys + threadIdx.x % kKeys);

    float scores[kKeys / 2];
    k_full[stage].wait(parity);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < (kHeadSize + 15) / 16; ++step) {
      const uint64_t along = descriptor_step(step % 4 * 32);
      multiply_keys(scores, tile_descriptor(shared_address(shared.q[step / 4])) + along,
                    tile_descriptor(shared_address(shared.k[stage][step / 4])) + along, step > 0);
    }
    wgmma_commit();
    if (threadIdx.x < kKeys) shared.key_bias[tile % 2][threadIdx.x] = key_bias;
    wgmma_wait<0>();
    pin(scores);

    __syncthreads();  // all warps are done with these keys, and with the values before them
    if (fetches && tile + kStages < place.tiles) fetch_keys(tile + kStages);
    if (fetches && tile > 0 && tile - 1 + kStages < place.tiles) fetch_values(tile - 1 + kStages);

    uint32_t weights[kKeys / 16][4];
    softmax.absorb(args, place, tile, shared.key_bias[tile % 2], scores, weights, out);

    v_full[stage].wait(parity);
    pin(out);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        multiply_values(
            reinterpret_cast<float (&)[kPanelColumns / 2]>(out[panel * kPanelColumns / 2]),
            weights[step],
            tile_descriptor(shared_address(shared.v[stage][panel])) +
                descriptor_step(step * 16 * kTileRowBytes));
      }
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(out);
  }
  softmax.store(args, place, out);
}

}  // namespace reprise
