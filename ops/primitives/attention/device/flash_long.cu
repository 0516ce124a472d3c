// Flash attention for long sequences. online_softmax.cuh has the layout.
//
// A tile keeps the tensor cores and the exponential units busy for about as long as each other.
// Warpgroups that run freely fall into step, and then queue for each in turn. So here three of
// them, with 64 queries each, start their GEMMs in ping-pong, which keeps one's softmax beside
// another's GEMMs. They share one pipeline, whose producer is the first warp of a fourth.
//
// The blocks are persistent: each works through every gridDim.x-th piece.
#include "ops/primitives/attention/device/wgmma_gemms.cuh"

namespace reprise {

template <class Config>
struct FlashLong {
  using Args = Config::Args;  // Flash's
  static constexpr int kStages = Config::kStages;
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr int kMinBlocks = 1;

  using Work = Flash<Config>::Work;
  using OnlineSoftmax = Flash<Config>::OnlineSoftmax;
  static constexpr int kBlockM = Flash<Config>::kBlockM;
  static constexpr int kBlockN = Flash<Config>::kBlockN;
  using Gemms = FlashGemms<Config>;
  using QueryTile = Gemms::QueryTile;
  using KeyTile = Gemms::KeyTile;

  static constexpr int kGroups = kBlockM / 64;
  static constexpr int kConsumers = kGroups * kWarpgroupThreads;
  static constexpr int kThreads = kConsumers + kWarpgroupThreads;

  struct Shared {
    QueryTile q[2];
    KeyTile k[kStages], v[kStages];
    float key_bias[kStages][kBlockN];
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

  static RP_INLINE void produce(const Args& args, const TensorMap& q, const TensorMap& k,
                                const TensorMap& v, Shared& shared) {
    const int lane = threadIdx.x % 32;
    for (Progress at{shared}; at.piece() < args.pieces; ++at.pieces) {
      const Work work(args, at.piece());
      at.q_empty().wait(at.pieces / 2 % 2 ^ 1);
#pragma unroll 1
      for (int tile = 0; tile < work.tiles; ++tile, ++at.tiles) {
        at.empty().wait(at.parity() ^ 1);
#pragma unroll
        for (int key = 0; key < kBlockN; key += 32)
          shared.key_bias[at.stage()][key + lane] =
              work.key_bias(args, tile * kBlockN + key + lane);
        __syncwarp();
        if (lane != 0) continue;
        at.full().expect(2 * sizeof(KeyTile) + (tile == 0 ? sizeof(QueryTile) : 0));
        if (tile == 0)
          Gemms::load_panels(at.q(), q, at.full(), work.first_query, work.head, work.batch);
        Gemms::load_panels(shared.k[at.stage()], k, at.full(), tile * kBlockN, work.kv_head,
                           work.batch);
        Gemms::load_panels(shared.v[at.stage()], v, at.full(), tile * kBlockN, work.kv_head,
                           work.batch);
      }
    }
  }

  static RP_INLINE void release(Barrier empty) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) empty.arrive();
  }

  /// A turn starts one tile's P V and the next tile's Q Kᵀ.
  static RP_INLINE void consume(const Args& args, Shared& shared, int group) {
    const auto in_turn = [&](const auto& start_gemms) {
      wait_for_turn(group);
      start_gemms();
      wgmma_wait<0>();
      give_turn((group + 1) % kGroups);
    };
    if (group == kGroups - 1) give_turn(0);

    for (Progress at{shared}; at.piece() < args.pieces; ++at.pieces) {
      const Work work(args, at.piece());
      OnlineSoftmax softmax;
      typename Gemms::Scores scores;
      typename Gemms::Probabilities p;
      typename Gemms::Results out = {};
      const auto start_keys = [&] {
        Gemms::start_qk(at.q(), group * 64, shared.k[at.stage()], scores);
      };

      at.full().wait(at.parity());
      in_turn(start_keys);
      for (int tile = 0;; ++tile) {
        pin(scores);
        softmax.absorb(args, work, tile, shared.key_bias[at.stage()], scores, p, out);
        const Progress last = at;
        ++at.tiles;
        if (tile + 1 == work.tiles) {
          release(at.q_empty());
          in_turn([&] { Gemms::start_pv(shared.v[last.stage()], p, out); });
          pin(out);
          release(last.empty());
          break;
        }
        at.full().wait(at.parity());
        in_turn([&] {
          Gemms::start_pv(shared.v[last.stage()], p, out);
          start_keys();
        });
        pin(out);
        release(last.empty());
      }
      softmax.store(args, work, out);
    }
  }

  static RP_INLINE void run(const Args& args, const TensorMap& q, const TensorMap& k,
                            const TensorMap& v) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x < kStages) {
      const Progress at{shared, threadIdx.x, threadIdx.x};
      at.full().init(1);
      at.empty().init(kConsumers / 32);
      if (threadIdx.x < 2) at.q_empty().init(kConsumers / 32);
    }
    if (threadIdx.x == kConsumers) prefetch(q), prefetch(k), prefetch(v);
    __syncthreads();
    wait_for_inputs();
    let_next_kernel_start();

    const int group = warpgroup();
    if (group * kWarpgroupThreads == kConsumers) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
      if (threadIdx.x < kConsumers + 32) produce(args, q, k, v, shared);
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
      consume(args, shared, group);
    }
  }
};

}  // namespace reprise
