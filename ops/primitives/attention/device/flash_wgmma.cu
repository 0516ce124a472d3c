// Flash attention on wgmma. online_softmax.cuh has the layout.
//
// A block is one warpgroup that stays, and works through every gridDim.x-th piece. As soon as a
// tile's scores are made, its first thread fetches that tile's values and the next tile's keys,
// from the next piece if need be, so both arrive during the softmax. Several blocks share a
// multiprocessor, so one's softmax overlaps another's products.
#include "ops/primitives/attention/device/wgmma_products.cuh"

namespace reprise {

struct Shared {
  QueryTile q;
  KeyTile k, v;
  float key_bias[2][kKeys];
  uint64_t k_full, v_full;
};
static_assert(sizeof(Shared) <= kSharedBytes && kKeys <= kGroupThreads);

extern "C" __global__ __launch_bounds__(kGroupThreads, kBlocksPerMultiprocessor) void flash_wgmma(
    const __grid_constant__ Args args, const __grid_constant__ TensorMap q,
    const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Barrier k_full{shared_address(&shared.k_full)};
  const Barrier v_full{shared_address(&shared.v_full)};
  const bool fetches = threadIdx.x == 0;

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
      Scores scores;
      k_full.wait(parity);
      start_scores(shared.q, 0, shared.k, scores);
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
      start_values(shared.v, weights, out);
      wgmma_wait<0>();
      pin(out);
    }
    softmax.store(args, place, out);
  }
}

}  // namespace reprise
