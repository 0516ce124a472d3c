// Computes the queries into a dense buffer, and the new keys and values into the caches. Each
// thread makes eight neighbouring elements of one of them.
#include "ops/primitives/cached_attention/device/cache.cuh"

namespace reprise {

template <class Fresh>
RP_INLINE void append(const Args& args, Element* cache, Index row, Index column) {
  const Index head = quotient(row, Index(args.appended));  // counted across the batch
  const Place place(args, head / kGroups);
  if (place.is_padding()) return;
  const int64_t position = place.length + (row - head * args.appended);
  store_vector(cache + place.start(args, head % kGroups) + position * kHeadSize + column,
               evaluate<Fresh>(args, row, column));
}

extern "C" __global__ __launch_bounds__(kThreads) void append_to_cache(
    const __grid_constant__ Args args) {
  const Index vector = Index(blockIdx.x) * kThreads + threadIdx.x;
  const Index row = vector / kHeadVectors;
  const Index column = vector % kHeadVectors * 8;
  const Index query_rows = args.sequences * kHeads * args.queries;
  const Index fresh_rows = args.sequences * kGroups * args.appended;
  Nvidia::wait_for_inputs();
  if (row < query_rows) {
    store_vector(args.q + vector * 8, evaluate<Queries>(args, row, column));
  } else if (row < query_rows + fresh_rows) {
    append<Keys>(args, args.k, row - query_rows, column);
  } else if (row < query_rows + 2 * fresh_rows) {
    append<Values>(args, args.v, row - query_rows - fresh_rows, column);
  }
}

}  // namespace reprise
