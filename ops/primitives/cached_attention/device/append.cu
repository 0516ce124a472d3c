// Computes the queries into a dense buffer, and the new keys and values into the KV cache. Each
// thread makes eight neighbouring elements of one of them. With kGathers, all keys and values also
// go to dense buffers, after the `gathered` earlier ones.
#include "ops/primitives/cached_attention/device/heads.cuh"
#include "ops/primitives/cached_attention/device/kv_cache.cuh"

namespace reprise {

template <class Config>
struct AppendKv {
  using Args = Config::Args;  // KvCache's, and q, k, v and gathered
  using Index = Config::Index;
  using Queries = Heads<Config>::Queries;
  using Keys = Heads<Config>::Keys;
  using Values = Heads<Config>::Values;
  static constexpr int kThreads = Config::kThreads;
  static constexpr bool kGathers = Config::kGathers;

  using Cache = KvCache<Config>;
  using Sequence = Cache::Sequence;
  using Element = Cache::Element;
  static constexpr int kHeads = Cache::kHeads;
  static constexpr int kHeadDim = Cache::kHeadDim;

  template <class Fresh>
  static RP_INLINE void append(const Args& args, int64_t offset, Element* dense, Index row,
                               Index column) {
    const Index positions = args.gathered + args.appended;
    const Index head = quotient(row, positions);  // counted across the batch
    const Sequence cached(args, head / Cache::kKvHeads);
    if (cached.is_padding()) return;
    const Index fresh = row - head * positions - args.gathered;  // below 0 for an earlier position
    Element* place =
        cached.entry(args, head % Cache::kKvHeads, cached.length + fresh).at(offset) + column;
    Element* copy = dense + int64_t(row) * kHeadDim + column;
    Nvidia::wait_for_inputs();  // only now, since the two tables take two trips to memory
    if (fresh < 0) {
      *reinterpret_cast<Vector<Element, 8>*>(copy) = load_vector<8>(place);
      return;
    }
    const auto values = Fresh::make(args, Index(head * args.appended + fresh), column);
    store_vector(place, values);
    if (kGathers) store_vector(copy, values);
  }

  static RP_INLINE void run(const Args& args) {
    const Index vector = Index(blockIdx.x) * kThreads + threadIdx.x;
    const Index row = vector / Cache::kHeadVectors;
    const Index column = vector % Cache::kHeadVectors * 8;
    const Index query_rows = args.sequences * kHeads * args.queries;
    const Index kv_rows = args.sequences * Cache::kKvHeads * (args.gathered + args.appended);
    if (row < query_rows) {
      Nvidia::wait_for_inputs();
      store_vector(args.q + vector * 8, Queries::make(args, row, column));
    } else if (row < query_rows + kv_rows) {
      append<Keys>(args, args.k_offset, args.k, row - query_rows, column);
    } else if (row < query_rows + 2 * kv_rows) {
      append<Values>(args, args.v_offset, args.v, row - query_rows - kv_rows, column);
    }
  }
};

}  // namespace reprise
