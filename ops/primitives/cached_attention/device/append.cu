// Computes the queries into a dense buffer, and the new keys and values into the KV cache. Each
// thread makes eight neighbouring elements of one of them.
#include "ops/primitives/cached_attention/device/kv_cache.cuh"

namespace reprise {

template <class Config>
struct AppendKv {
  using Args = Config::Args;  // KvCache's, and q
  using Index = Config::Index;
  using Queries = Config::Queries;  // the formulas that make them, with any RoPE
  using Keys = Config::Keys;
  using Values = Config::Values;
  static constexpr int kThreads = Config::kThreads;

  using Cache = KvCache<Config>;
  using Sequence = Cache::Sequence;
  using Element = Cache::Element;
  static constexpr int kHeads = Cache::kHeads;
  static constexpr int kHeadDim = Cache::kHeadDim;

  template <class Fresh>
  static RP_INLINE void append(const Args& args, Element* cache, Index row, Index column) {
    const Index head = quotient(row, Index(args.appended));  // counted across the batch
    const Sequence cached(args, head / Cache::kKvHeads);
    if (cached.is_padding()) return;
    const int64_t position = cached.length + (row - head * args.appended);
    store_vector(cache + cached.start(args, head % Cache::kKvHeads) + position * kHeadDim + column,
                 evaluate<Fresh>(args, row, column));
  }

  static RP_INLINE void run(const Args& args) {
    const Index vector = Index(blockIdx.x) * kThreads + threadIdx.x;
    const Index row = vector / Cache::kHeadVectors;
    const Index column = vector % Cache::kHeadVectors * 8;
    const Index query_rows = args.sequences * kHeads * args.queries;
    const Index fresh_rows = args.sequences * Cache::kKvHeads * args.appended;
    Nvidia::wait_for_inputs();
    if (row < query_rows) {
      store_vector(args.q + vector * 8, evaluate<Queries>(args, row, column));
    } else if (row < query_rows + fresh_rows) {
      append<Keys>(args, args.k, row - query_rows, column);
    } else if (row < query_rows + 2 * fresh_rows) {
      append<Values>(args, args.v, row - query_rows - fresh_rows, column);
    }
  }
};

}  // namespace reprise
