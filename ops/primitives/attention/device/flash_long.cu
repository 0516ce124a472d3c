// Flash attention for long sequences. online_softmax.cuh has the layout.
//
// A tile keeps the tensor cores and the exponential units busy for about as long as each other.
// Warpgroups that run freely fall into step, and then queue for each in turn. So here three of
// them, with 64 queries each, take turns to start their products, which keeps one's softmax beside
// another's products. They share one ring of tiles, which the first warp of a fourth feeds.
//
// One block stays on each multiprocessor, and works through every gridDim.x-th piece.
#include "ops/primitives/attention/device/wgmma_products.cuh"

namespace reprise {

constexpr int kGroups = kQueries / 64;
constexpr int kWorkers = kGroups * kGroupThreads;

struct Shared {
  QueryTile q[2];
  KeyTile k[kStages], v[kStages];
  float key_bias[kStages][kKeys];
  uint64_t full[kStages], empty[kStages], q_empty[2];
};
static_assert(sizeof(Shared) <= kSharedBytes && kGroups == 3);

/// How far a warp has come. A piece's queries arrive with its first tile.
struct Progress {
  Shared& shared;
  uint32_t pieces = 0, tiles = 0;

  RP_INLINE uint32_t piece() const { return blockIdx.x + pieces * gridDim.x; }
  RP_INLINE uint32_t stage() const { return tiles % kStages; }
  RP_INLINE int parity() const { return tiles / kStages % 2; }
  RP_INLINE const QueryTile& q() const { return shared.q[pieces % 2]; }
  RP_INLINE Barrier q_empty() const { return {shared_address(&shared.q_empty[pieces % 2])}; }
  RP_INLINE Barrier full() const { return {shared_address(&shared.full[stage()])}; }
  RP_INLINE Barrier empty() const { return {shared_address(&shared.empty[stage()])}; }
};

RP_INLINE void feed(const Args& args, const TensorMap& q, const TensorMap& k, const TensorMap& v,
                    Shared& shared) {
  const int lane = threadIdx.x % 32;
  for (Progress at{shared}; at.piece() < args.pieces; ++at.pieces) {
    const Place place(args, at.piece());
    at.q_empty().wait(at.pieces / 2 % 2 ^ 1);
#pragma unroll 1
    for (int tile = 0; tile < place.tiles; ++tile, ++at.tiles) {
      at.empty().wait(at.parity() ^ 1);
#pragma unroll
      for (int key = 0; key < kKeys; key += 32)
        shared.key_bias[at.stage()][key + lane] = place.key_bias(args, tile * kKeys + key + lane);
      __syncwarp();
      if (lane != 0) continue;
      at.full().expect(2 * sizeof(KeyTile) + (tile == 0 ? sizeof(QueryTile) : 0));
      if (tile == 0) fetch_panels(at.q(), q, at.full(), place.first_query, place.head, place.batch);
      fetch_panels(shared.k[at.stage()], k, at.full(), tile * kKeys, place.key_head, place.batch);
      fetch_panels(shared.v[at.stage()], v, at.full(), tile * kKeys, place.key_head, place.batch);
    }
  }
}

RP_INLINE void release(Barrier empty) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) empty.arrive();
}

/// A turn starts the product with one tile's values and the product with the next tile's keys.
RP_INLINE void attend(const Args& args, Shared& shared, int group) {
  const auto in_turn = [&](const auto& start_products) {
    wait_for_turn(group);
    start_products();
    wgmma_wait<0>();
    give_turn((group + 1) % kGroups);
  };
  if (group == kGroups - 1) give_turn(0);

  for (Progress at{shared}; at.piece() < args.pieces; ++at.pieces) {
    const Place place(args, at.piece());
    OnlineSoftmax softmax;
    Scores scores;
    Weights weights;
    Results out = {};
    const auto start_keys = [&] { start_scores(at.q(), group * 64, shared.k[at.stage()], scores); };

    at.full().wait(at.parity());
    in_turn(start_keys);
    for (int tile = 0;; ++tile) {
      pin(scores);
      softmax.absorb(args, place, tile, shared.key_bias[at.stage()], scores, weights, out);
      const Progress last = at;
      ++at.tiles;
      if (tile + 1 == place.tiles) {
        release(at.q_empty());
        in_turn([&] { start_values(shared.v[last.stage()], weights, out); });
        pin(out);
        release(last.empty());
        break;
      }
      at.full().wait(at.parity());
      in_turn([&] {
        start_values(shared.v[last.stage()], weights, out);
        start_keys();
      });
      pin(out);
      release(last.empty());
    }
    softmax.store(args, place, out);
  }
}

extern "C" __global__ __launch_bounds__(kWorkers + kGroupThreads,
                                        1) void flash_long(const __grid_constant__ Args args,
                                                           const __grid_constant__ TensorMap q,
                                                           const __grid_constant__ TensorMap k,
                                                           const __grid_constant__ TensorMap v) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < kStages) {
    const Progress at{shared, threadIdx.x, threadIdx.x};
    at.full().init(1);
    at.empty().init(kWorkers / 32);
    if (threadIdx.x < 2) at.q_empty().init(kWorkers / 32);
  }
  if (threadIdx.x == kWorkers) prefetch(q), prefetch(k), prefetch(v);
  __syncthreads();
  wait_for_inputs();
  let_next_kernel_start();

  const int group = warpgroup();
  if (group * kGroupThreads == kWorkers) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (threadIdx.x < kWorkers + 32) feed(args, q, k, v, shared);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    attend(args, shared, group);
  }
}

}  // namespace reprise
