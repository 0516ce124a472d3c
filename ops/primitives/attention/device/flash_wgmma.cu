// Flash attention on wgmma. online_softmax.cuh has the layout.
//
// A block is one persistent warpgroup, and works through every gridDim.x-th piece. As soon as a
// tile's scores are made, its first thread fetches that tile's values and the next tile's keys,
// from the next piece if need be, so both arrive during the softmax. Several blocks share a
// multiprocessor, so one's softmax overlaps another's GEMMs.
#include "ops/primitives/attention/device/wgmma_gemms.cuh"

namespace reprise {

template <class Config>
struct FlashWgmma {
  using Args = Config::Args;  // Flash's
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr int kMinBlocks = Config::kMinBlocks;
  static constexpr int kThreads = kWarpgroupThreads;

  using Work = Flash<Config>::Work;
  using OnlineSoftmax = Flash<Config>::OnlineSoftmax;
  static constexpr int kBlockM = Flash<Config>::kBlockM;
  static constexpr int kBlockN = Flash<Config>::kBlockN;
  using Gemms = FlashGemms<Config>;
  using QueryTile = Gemms::QueryTile;
  using KeyTile = Gemms::KeyTile;

  struct Shared {
    QueryTile q;
    KeyTile k, v;
    float key_bias[2][kBlockN];
    uint64_t k_full, v_full;
  };
  static_assert(sizeof(Shared) <= kSharedBytes && kBlockN <= kWarpgroupThreads);

  static RP_INLINE void run(const Args& args, const TensorMap& q, const TensorMap& k,
                            const TensorMap& v) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Barrier k_full{shared_address(&shared.k_full)};
    const Barrier v_full{shared_address(&shared.v_full)};
    const bool fetches = threadIdx.x == 0;

    // Returns this thread's share of the tile's key bias, whose load then overlaps too.
    const auto fetch_keys = [&](const Work& work, int tile) {
      if (fetches) {
        k_full.expect(sizeof(shared.k) + (tile == 0 ? sizeof(shared.q) : 0));
        if (tile == 0)
          Gemms::load_panels(shared.q, q, k_full, work.first_query, work.head, work.batch);
        Gemms::load_panels(shared.k, k, k_full, tile * kBlockN, work.kv_head, work.batch);
      }
      return work.key_bias(args, tile * kBlockN + threadIdx.x % kBlockN);
    };
    const auto fetch_values = [&](const Work& work, int tile) {
      if (!fetches) return;
      v_full.expect(sizeof(shared.v));
      Gemms::load_panels(shared.v, v, v_full, tile * kBlockN, work.kv_head, work.batch);
    };

    if (fetches) {
      k_full.init(1), v_full.init(1);
      prefetch(q), prefetch(k), prefetch(v);
    }
    Work next(args, blockIdx.x);
    __syncthreads();
    wait_for_inputs();
    let_next_kernel_start();
    float key_bias = fetch_keys(next, 0);

    int parity = 0;
    for (uint32_t piece = blockIdx.x; piece < args.pieces;) {
      const Work work = next;
      piece += gridDim.x;
      OnlineSoftmax softmax;
      typename Gemms::Results out = {};
#pragma unroll 1
      for (int tile = 0; tile < work.tiles; ++tile, parity ^= 1) {
        typename Gemms::Scores scores;
        k_full.wait(parity);
        Gemms::start_qk(shared.q, 0, shared.k, scores);
        if (threadIdx.x < kBlockN) shared.key_bias[parity][threadIdx.x] = key_bias;
        wgmma_wait<0>();
        pin(scores);

        __syncthreads();  // all warps are done with these keys, and with the values before them
        fetch_values(work, tile);
        if (tile + 1 < work.tiles) {
          key_bias = fetch_keys(work, tile + 1);
        } else if (piece < args.pieces) {
          next = Work(args, piece);
          key_bias = fetch_keys(next, 0);
        }

        typename Gemms::Probabilities p;
        softmax.absorb(args, work, tile, shared.key_bias[parity], scores, p, out);
        v_full.wait(parity);
        Gemms::start_pv(shared.v, p, out);
        wgmma_wait<0>();
        pin(out);
      }
      softmax.store(args, work, out);
    }
  }
};

}  // namespace reprise
