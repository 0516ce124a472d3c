// Flash attention on wgmma. online_softmax.cuh has the layout.
//
// A block is one warpgroup that stays, and works through every gridDim.x-th piece. As soon as a
// tile's scores are made, its first thread fetches that tile's values and the next tile's keys,
// from the next piece if need be, so both arrive during the softmax. Several blocks share a
// multiprocessor, so one's softmax overlaps another's products.
//
// A head is held in panels of 64 columns, which TMA pads with zeros.
#include "ops/attention/device/online_softmax.cuh"
#include "ops/device/hopper.cuh"

namespace reprise {

constexpr int kPanels = (kHeadSize + kTileDepth - 1) / kTileDepth;
using Weights = uint32_t[kKeys / 16][4];
using Results = float[kPanels * kPanelColumns / 2];

struct Shared {
  char q[kPanels][kQueries * kTileRowBytes];
  char k[kPanels][kKeys * kTileRowBytes];
  char v[kPanels][kKeys * kTileRowBytes];
  float key_bias[2][kKeys];
  uint64_t k_full, v_full;
};
static_assert(sizeof(Shared) <= kSharedBytes && kKeys <= kGroupThreads);

RP_INLINE void start_scores(const Shared& shared, float (&scores)[kKeys / 2]) {
  wgmma_begin();
#pragma unroll
  for (int step = 0; step < (kHeadSize + 15) / 16; ++step) {
    const uint64_t along = descriptor_step(step % 4 * 32);
    multiply_keys(scores, tile_descriptor(shared_address(shared.q[step / 4])) + along,
                  tile_descriptor(shared_address(shared.k[step / 4])) + along, step > 0);
  }
  wgmma_commit();
}

RP_INLINE void add_values(const Shared& shared, const Weights& weights, Results& out) {
  pin(out);
  wgmma_begin();
#pragma unroll
  for (int step = 0; step < kKeys / 16; ++step) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      multiply_values(
          reinterpret_cast<float (&)[kPanelColumns / 2]>(out[panel * kPanelColumns / 2]),
          weights[step],
          tile_descriptor(shared_address(shared.v[panel])) +
              descriptor_step(step * 16 * kTileRowBytes));
    }
  }
  wgmma_commit();
  wgmma_wait<0>();
  pin(out);
}

extern "C" __global__ __launch_bounds__(kGroupThreads, kBlocksPerMultiprocessor) void flash_wgmma(
    const __grid_constant__ Args args, const __grid_constant__ TensorMap q,
    const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Barrier k_full{shared_address(&shared.k_full)};
  const Barrier v_full{shared_address(&shared.v_full)};
  const bool fetches = threadIdx.x == 0;

  const auto fetch_panels = [&](const auto& panels, const TensorMap& map, Barrier done, int row,
                                int head, int batch) {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      fetch(shared_address(panels[panel]), map, done, panel * kTileDepth, row, head, batch);
  };
  // Returns this thread's share of the tile's key bias, whose load then overlaps too.
  const auto fetch_keys = [&](const Place& place, int tile) {
    if (fetches) {
      k_full.expect(sizeof(shared.k) + (tile == 0 ? sizeof(shared.q) : 0));
      if (tile == 0) fetch_panels(shared.q, q, k_full, place.first_query, place.head, place.batch);
      fetch_panels(shared.k, k, k_full, tile * kKeys, place.key_head, place.batch);
    }
    return place.key_bias(args, tile * kKeys + threadIdx.x % kKeys);
  };
  const auto fetch_values = [&](const Place& place, int tile) {
    if (!fetches) return;
    v_full.expect(sizeof(shared.v));
    fetch_panels(shared.v, v, v_full, tile * kKeys, place.key_head, place.batch);
  };

  if (fetches) {
    k_full.init(1), v_full.init(1);
    prefetch(q), prefetch(k), prefetch(v);
  }
  Place next(args, blockIdx.x);
  __syncthreads();
  wait_for_inputs();
  let_next_kernel_start();
  float key_bias = fetch_keys(next, 0);

  int parity = 0;
  for (uint32_t piece = blockIdx.x; piece < args.pieces;) {
    const Place place = next;
    piece += gridDim.x;
    OnlineSoftmax softmax;
    Results out = {};
#pragma unroll 1
    for (int tile = 0; tile < place.tiles; ++tile, parity ^= 1) {
      float scores[kKeys / 2];
      k_full.wait(parity);
      start_scores(shared, scores);
      if (threadIdx.x < kKeys) shared.key_bias[parity][threadIdx.x] = key_bias;
      wgmma_wait<0>();
      pin(scores);

      __syncthreads();  // all warps are done with these keys, and with the values before them
      fetch_values(place, tile);
      if (tile + 1 < place.tiles) {
        key_bias = fetch_keys(place, tile + 1);
      } else if (piece < args.pieces) {
        next = Place(args, piece);
        key_bias = fetch_keys(next, 0);
      }

      Weights weights;
      softmax.absorb(args, place, tile, shared.key_bias[parity], scores, weights, out);
      v_full.wait(parity);
      add_values(shared, weights, out);
    }
    softmax.store(args, place, out);
  }
}

}  // namespace reprise
