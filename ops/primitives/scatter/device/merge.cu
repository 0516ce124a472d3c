// Merges updates into a copy of the data, in an order that never changes.
//
// The updates are sorted by target, so each row has one run of them, and the thread at the head of
// a run merges it all. Lest one long run take one thread long, the order is cut into chunks. A
// first launch merges each chunk's lead, the part of a run that came over from the chunk before.
#include "generated.h"
#include "ops/device/nvidia.cuh"

namespace reprise {

using Total = Lane<Update::Result>;

/// One column of one batch's updates, in sorted order.
struct Sorted {
  const Args& args;
  Index batch, column;

  RP_INLINE Index update(Index place) const { return args.order[batch * args.count + place]; }
  RP_INLINE int64_t target(Index place) const {
    return evaluate<Target>(args, batch, update(place))[0];
  }
  RP_INLINE Total value(Index place) const {
    return evaluate<Update>(args, batch * args.count + update(place), column)[0];
  }
  RP_INLINE bool is_head(Index place) const {
    return place == 0 || target(place - 1) != target(place);
  }
  RP_INLINE Total& lead(Index chunk) const {
    return static_cast<Total*>(args.leads)[(batch * args.chunks + chunk) * args.width + column];
  }

  /// Merges into `total` the rest of the run at `place`, as far as the end of its chunk.
  RP_INLINE Total merge_rest(Total total, Index place) const {
    const int64_t row = target(place);
    const Index end = min((place / kChunk + 1) * kChunk, Index(args.count));
    while (++place < end && target(place) == row) total = merge(total, value(place));
    return total;
  }
};

extern "C" __global__ __launch_bounds__(kThreads) void scatter(const __grid_constant__ Args args) {
  const bool finds_leads = args.phase == 0;
  const Index flat = Index(blockIdx.x) * kThreads + threadIdx.x;
  const Index all_items = quotient(flat, args.width);
  const Index items = finds_leads ? args.chunks : args.count;
  const Sorted sorted{args, quotient(all_items, items), flat - all_items * args.width};
  const Index item = all_items - sorted.batch * items;
  const Index place = finds_leads ? item * kChunk : item;
  Nvidia::wait_for_inputs();
  if (sorted.batch >= args.batch || sorted.is_head(place) == finds_leads) return;
  if (finds_leads) {
    sorted.lead(item) = sorted.merge_rest(sorted.value(place), place);
    return;
  }

  const int64_t row = sorted.target(place);
  if (!is_within(row, args.rows)) return;
  Update::Result& out = args.out[(sorted.batch * args.rows + row) * args.width + sorted.column];
  Total total = sorted.merge_rest(merge(convert<Total>(out), sorted.value(place)), place);
  for (Index chunk = place / kChunk + 1;
       chunk < args.chunks && sorted.target(chunk * kChunk) == row; ++chunk)
    total = merge(total, sorted.lead(chunk));
  out = convert<Update::Result>(total);
}

}  // namespace reprise
