// Decode: one query for each head attends to the KV cache, which also gets the new key and value.
//
// A cluster takes up to eight heads that share their keys (GQA). They are the upper rows of the
// tensor cores' A operand (see warp.cuh). The warps of the cluster take tiles of 16 keys in turn,
// each through pipeline stages of its own, which it fills before the wait for the input: earlier
// steps wrote those keys. The new key is a tile by itself. A short cache leaves all blocks but the
// first idle. Else the blocks share out the results, and each sends the others its parts of theirs.
//
// A row that follows others of its sequence makes their new keys again, and so waits for none.
#include "ops/device/hopper.cuh"
#include "ops/primitives/cached_attention/device/heads.cuh"
#include "ops/primitives/cached_attention/device/kv_cache.cuh"

namespace reprise {

template <class Config>
struct DecodeAttention {
  using Args = Config::Args;  // KvCache's, out, and bias with its strides
  using Index = Config::Index;
  using Mma = Config::Mma;
  using Queries = Heads<Config>::Queries;
  using Keys = Heads<Config>::Keys;
  using Values = Heads<Config>::Values;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kSplitKv = Config::kSplitKv;  // the blocks of a cluster
  static constexpr int kStages = Config::kStages;
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr bool kHasBias = Config::kHasBias;
  static constexpr int kMostFresh = Config::kMostFresh;  // new keys that a row may see

  using Cache = KvCache<Config>;
  using Sequence = Cache::Sequence;
  using Element = Cache::Element;
  using Entry = Cache::Entry;
  static constexpr int kHeads = Cache::kHeads;
  static constexpr int kHeadDim = Cache::kHeadDim;

  static constexpr int kWarps = kThreads / 32;
  static constexpr int kPaddedDim = (kHeadDim + 15) / 16 * 16;
  static constexpr int kBlockHeads = Cache::kGroupSize < 8 ? Cache::kGroupSize : 8;
  static constexpr int kClustersPerGroup = (Cache::kGroupSize + 7) / 8;
  static constexpr int kResults = kBlockHeads * kHeadDim;
  /// So many warps make the new keys, and as many the new values.
  static constexpr int kFreshWarps = kWarps >= 8 && kMostFresh * Cache::kHeadVectors > 32 ? 2 : 1;

  /// The padding keeps ldmatrix off any bank twice.
  using Row = Element[kPaddedDim + 8];
  struct Tile {
    Row k[16], v[16];
  };
  struct WarpResult {
    float values[kBlockHeads][kPaddedDim + 8], highest[8], weight[8];
  };

  /// Each block's part of the results that this one finishes.
  struct Inbox {
    uint64_t barrier;
    float values[kResults + kSplitKv], highest[kSplitKv][8], weight[kSplitKv][8];
  };

  struct Shared {
    union Own {
      Tile stages[kStages];
      WarpResult result;
    } warps[kWarps];
    Row q[8], fresh_k[kMostFresh], fresh_v[kMostFresh];
    Inbox inbox;
  };
  static_assert(sizeof(Shared) <= kSharedBytes && Cache::kBlockTokens % 16 == 0 &&
                kMostFresh <= 16);

  /// One warp's running softmax. Lane 4 g + t holds head g.
  class WarpSoftmax {
   public:
    RP_INLINE explicit WarpSoftmax(const Row* queries) {
#pragma unroll
      for (int i = 0; i < kPaddedDim / 8; ++i)
        q_[i] = *reinterpret_cast<const uint32_t*>(&queries[lane() / 4][8 * i + lane() % 4 * 2]);
    }

    /// `k` and `v` have rows up to `last`. `bias` is for the keys key_of(0) to key_of(3).
    RP_INLINE void absorb(const Args& args, const Row* k, const Row* v, int last, int keys,
                          const Vector<float, 4>& bias) {
      float scores[8] = {};
#pragma unroll
      for (int i = 0; i < kPaddedDim / 16; ++i) {
        uint32_t b[4];
        ldmatrix(b, &k[min(lane() / 16 * 8 + lane() % 8, last)][16 * i + lane() / 8 % 2 * 8]);
        mma_16x16<Mma>(scores, {q_[2 * i], 0, q_[2 * i + 1], 0}, b);
      }
      auto s = lanes<4>([&](int i) {
        return key_of(i) < keys
                   ? capped<Config>(args, scores[i / 2 * 4 + i % 2]) * args.scale + bias[i]
                   : minus_infinity();
      });
      float highest = fmaxf(fmaxf(highest_, s[0]), fmaxf(s[1], fmaxf(s[2], s[3])));
      highest = fmaxf(highest, __shfl_xor_sync(~0U, highest, 1));
      highest = fmaxf(highest, __shfl_xor_sync(~0U, highest, 2));
      const float shrink = rescaling(highest_, highest);
      highest_ = highest;
      s = lanes<4>([&](int i) { return rescaling(s[i], highest); });
      weight_ = weight_ * shrink + (s[0] + s[1]) + (s[2] + s[3]);
      const uint32_t weights[4] = {pack<Element>(s[0], s[1]), 0, pack<Element>(s[2], s[3]), 0};
#pragma unroll
      for (int i = 0; i < kPaddedDim / 16; ++i) {
        uint32_t b[4];
        ldmatrix<true>(b, &v[min(lane() % 16, last)][16 * i + lane() / 16 * 8]);
        float d[8] = {};
        mma_16x16<Mma>(d, weights, b);
#pragma unroll
        for (int j = 0; j < 4; ++j)
          out_[4 * i + j] = out_[4 * i + j] * shrink + d[j / 2 * 4 + j % 2];
      }
    }

    RP_INLINE void store(WarpResult& result) const {
      const int head = lane() / 4;
      float weight = weight_ + __shfl_xor_sync(~0U, weight_, 1);
      weight += __shfl_xor_sync(~0U, weight, 2);
      if (head >= kBlockHeads) return;
      if (lane() % 4 == 0) result.highest[head] = highest_, result.weight[head] = weight;
#pragma unroll
      for (int i = 0; i < kPaddedDim / 8; ++i) {
        store_vector(&result.values[head][8 * i + lane() % 4 * 2],
                     Vector<float, 2>{out_[2 * i], out_[2 * i + 1]});
      }
    }

    static RP_INLINE int key_of(int i) { return i / 2 * 8 + lane() % 4 * 2 + i % 2; }

   private:
    static RP_INLINE int lane() { return threadIdx.x % 32; }

    uint32_t q_[kPaddedDim / 8];
    float out_[kPaddedDim / 4] = {};
    float highest_ = minus_infinity(), weight_ = 0;
  };

  struct Block {
    const Args& args;
    Shared& shared;
    int rank, group, first_head, heads, sequence;
    Sequence cached;
    int ahead = 0;  // rows of the same sequence before this one, whose keys are not yet cached
    int active;     // blocks of the cluster

    RP_INLINE Block(const Args& args, Shared& shared)
        : args(args),
          shared(shared),
          rank(blockIdx.x % kSplitKv),
          group(blockIdx.x / kSplitKv / kClustersPerGroup),
          first_head(group * Cache::kGroupSize + blockIdx.x / kSplitKv % kClustersPerGroup * 8),
          heads(min(8, (group + 1) * Cache::kGroupSize - first_head)),
          sequence(blockIdx.y),
          cached(args, sequence) {
      if (cached.is_padding()) cached.length = 0;
      if constexpr (kMostFresh > 1) {
        ahead = min(Sequence::rows_before(args, sequence), cached.length);
        cached.length -= ahead;
      }
      const int turns = (cached.length + kWarps * 16 - 1) / (kWarps * 16);
      active = turns <= kStages ? 1 : min(kSplitKv, turns);
    }

    RP_INLINE bool is_shared_out() const { return kSplitKv > 1 && active > 1; }

    RP_INLINE int first_key(int turn) const {
      return ((turn * active + rank) * kWarps + threadIdx.x / 32) * 16;
    }

    /// A read of the block table, which callers issue well before they need it.
    RP_INLINE Entry find(int position, int end) const {
      return position < end ? cached.entry(args, group, position) : Entry{};
    }
    RP_INLINE Entry find_tile(int turn) const { return find(first_key(turn), cached.length); }

    RP_INLINE void fetch(Tile& to, int turn, Entry start) const {
      const int first = first_key(turn);
#pragma unroll
      for (int i = 0; i < kPaddedDim / 16 && first < cached.length; ++i) {
        const int piece = threadIdx.x % 32 + 32 * i;
        const int row = piece / (kPaddedDim / 8);
        const int column = piece % (kPaddedDim / 8) * 8;
        const bool inside = first + row < cached.length && column < kHeadDim;
        const int at = inside ? row * kHeadDim + column : 0;
        cp_async(&to.k[row][column], start.key(args) + at, inside);
        cp_async(&to.v[row][column], start.value(args) + at, inside);
      }
      cp_async_commit();
    }

    /// Pulls the tile that will follow those in the stages into the L2 cache.
    RP_INLINE void prefetch(Entry start) const {
      const int first = first_key(kStages);
      if (threadIdx.x % 32 >= 2 || first >= cached.length) return;
      prefetch_to_l2(threadIdx.x % 2 ? start.key(args) : start.value(args),
                     min(16, cached.length - first) * kHeadDim * sizeof(Element));
    }

    RP_INLINE Vector<float, 4> bias(int first, int end) const {
      const int head = first_head + min(int(threadIdx.x % 32 / 4), heads - 1);
      return lanes<4>([&](int i) {
        const int key = first + WarpSoftmax::key_of(i);
        if (!kHasBias || key >= end) return 0.0F;
        return convert<float>(args.bias[sequence * args.bias_batch + head * args.bias_head +
                                        (cached.skipped + key) * args.bias_key]);
      });
    }

    /// Only the row's own goes to its `place` in the cache.
    template <class Fresh>
    RP_INLINE void append(Row* rows, Element* place) const {
      constexpr int kTeam = 32 * kFreshWarps;
#pragma unroll
      for (int first = 0; first < kMostFresh * Cache::kHeadVectors; first += kTeam) {
        const int vector = first + threadIdx.x % kTeam;
        const int row = vector / Cache::kHeadVectors;
        if (row > ahead) return;
        const Index column = vector % Cache::kHeadVectors * 8;
        const Index head = (sequence - ahead + row) * Cache::kKvHeads + group;
        const auto values = Fresh::make(args, head, column);
        store_vector(&rows[row][column], values);
        if (row == ahead && first_head % Cache::kGroupSize == 0 && !cached.is_padding())
          store_vector(place + column, values);
      }
    }

    /// The last warps make the keys and the values, while any others make the queries.
    RP_INLINE void compute_inputs(Entry fresh) const {
      constexpr int kQueryThreads = kWarps > 2 ? kThreads - 64 * kFreshWarps : kThreads;
      const int warp = threadIdx.x / 32;
      if (threadIdx.x < kQueryThreads) {
        for (int i = threadIdx.x; i < heads * Cache::kHeadVectors; i += kQueryThreads) {
          const Index column = i % Cache::kHeadVectors * 8;
          const Index row = sequence * kHeads + first_head + i / Cache::kHeadVectors;
          store_vector(&shared.q[i / Cache::kHeadVectors][column],
                       Queries::make(args, row, column));
        }
      }
      if (warp >= kWarps - 2 * kFreshWarps && args.appended > 0 && rank == 0) {
        warp / kFreshWarps % 2 ? append<Keys>(shared.fresh_k, fresh.key(args))
                               : append<Values>(shared.fresh_v, fresh.value(args));
      }
    }

    RP_INLINE void store(int index, const Partial& all) const {
      args.out[(Index(sequence) * kHeads + first_head) * kHeadDim + index] =
          cached.result(args, first_head + index / kHeadDim, all);
    }

    /// Result `i` is number i / active of those that the block i % active finishes.
    RP_INLINE int results_to_finish() const { return (heads * kHeadDim - 1 - rank) / active + 1; }
    RP_INLINE Barrier inbox_is_full() const { return {shared_address(&shared.inbox.barrier)}; }

    RP_INLINE void open_inbox() const {
      if (threadIdx.x == 0) {
        inbox_is_full().init(1);
        inbox_is_full().expect(active * (results_to_finish() + 2 * heads) * sizeof(float));
      }
      cluster_arrive();
    }

    RP_INLINE void send(int index, const Partial& own) const {
      const auto write = [&](float& to, int block, float value) {
        st_async(shared_address(&to), inbox_is_full(), block, value);
      };
      const int head = index / kHeadDim;
      const int column = index % kHeadDim;
      write(shared.inbox.values[index / active * active + rank], index % active, own.value);
      if (column >= active) return;
      write(shared.inbox.highest[rank][head], column, own.highest);
      write(shared.inbox.weight[rank][head], column, own.weight);
    }

    RP_INLINE void merge_blocks() const {
      const Inbox& inbox = shared.inbox;
      inbox_is_full().wait();
      for (int i = threadIdx.x; i < results_to_finish(); i += kThreads) {
        const int index = i * active + rank;
        const int head = index / kHeadDim;
        store(index, merged<kSplitKv>(active, [&](int block) {
                return Partial{inbox.highest[block][head], inbox.weight[block][head],
                               inbox.values[i * active + block]};
              }));
      }
    }

    RP_INLINE void merge() const {
      if (is_shared_out()) cluster_wait();  // for the others' inboxes
      for (int i = threadIdx.x; i < heads * kHeadDim; i += kThreads) {
        const int head = i / kHeadDim;
        const Partial own = merged<kWarps>(kWarps, [&](int warp) {
          const WarpResult& part = shared.warps[warp].result;
          return Partial{part.highest[head], part.weight[head], part.values[head][i % kHeadDim]};
        });
        is_shared_out() ? send(i, own) : store(i, own);
      }
      if (is_shared_out()) merge_blocks();
    }
  };

  static RP_INLINE void run(const Args& args) {
    extern __shared__ __align__(16) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Block block(args, shared);
    if (block.rank >= block.active) return;  // the first block waits for the input on their behalf
    if (block.is_shared_out()) block.open_inbox();
    const int length = block.cached.length;
    auto& own = shared.warps[threadIdx.x / 32];
    Entry tiles[kStages + 1];
#pragma unroll
    for (int turn = 0; turn <= kStages; ++turn) tiles[turn] = block.find_tile(turn);
    const int end = length + block.ahead + args.appended;
    const Entry fresh = block.find(length + block.ahead, block.cached.is_padding() ? 0 : end);
#pragma unroll
    for (int turn = 0; turn < kStages; ++turn) block.fetch(own.stages[turn], turn, tiles[turn]);
    Entry next_tile = tiles[kStages];
    block.prefetch(next_tile);
    // Heads and dimensions that do not exist are zeros.
    for (int i = threadIdx.x; i < (8 + 2 * kMostFresh) * sizeof(Row) / 4; i += kThreads)
      reinterpret_cast<uint32_t*>(shared.q)[i] = 0;
    __syncthreads();

    Nvidia::wait_for_inputs();
    auto bias = block.bias(block.first_key(0), length);
    const auto fresh_bias = block.bias(length, end);
    block.compute_inputs(fresh);
    __syncthreads();

    WarpSoftmax softmax(shared.q);
    for (int turn = 0; block.first_key(turn) < length; ++turn) {
      Tile& tile = own.stages[turn % kStages];
      const auto next_bias = block.bias(block.first_key(turn + 1), length);
      cp_async_wait<kStages - 1>();
      softmax.absorb(args, tile.k, tile.v, 15, length - block.first_key(turn), bias);
      __syncwarp();
      block.fetch(tile, turn + kStages, next_tile);
      next_tile = block.find_tile(turn + kStages + 1);
      bias = next_bias;
    }
    if (args.appended > 0 && block.rank == 0 && threadIdx.x / 32 == kWarps - 1)
      softmax.absorb(args, shared.fresh_k, shared.fresh_v, block.ahead, block.ahead + 1,
                     fresh_bias);
    softmax.store(own.result);
    __syncthreads();
    block.merge();
  }
};

}  // namespace reprise
