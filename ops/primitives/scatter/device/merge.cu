// Merges updates into a copy of the data, in an order that never changes.
//
// The updates are sorted by target, so each row has one run of them, and the thread at the head of
// a run merges it all. Lest one long run take one thread long, the order is cut into chunks. A
// first launch merges each chunk's lead, the part of a run that came over from the chunk before.
#include "ops/device/nvidia.cuh"

namespace reprise {

template <class Config>
struct ScatterMerge {
  using Args = Config::Args;  // phase, batch, rows, width, count, chunks, order, leads, out
  using Index = Config::Index;
  using Target = Config::Target;  // the formulas that read one
  using Update = Config::Update;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kChunk = Config::kChunk;
  static RP_INLINE auto merge(auto a, auto b) { return Config::merge(a, b); }

  using Result = Update::Result;
  using Total = Lane<Result>;

  /// One column of one batch's updates, in sorted order.
  struct Sorted {
    const Args& args;
    Index batch, column;

    RP_INLINE Index update(Index position) const {
      return args.order[batch * args.count + position];
    }
    RP_INLINE int64_t target(Index position) const {
      return evaluate<Target>(args, batch, update(position))[0];
    }
    RP_INLINE Total value(Index position) const {
      return evaluate<Update>(args, batch * args.count + update(position), column)[0];
    }
    RP_INLINE bool is_head(Index position) const {
      return position == 0 || target(position - 1) != target(position);
    }
    RP_INLINE Total& lead(Index chunk) const {
      return static_cast<Total*>(args.leads)[(batch * args.chunks + chunk) * args.width + column];
    }

    /// Merges into `total` the rest of the run at `position`, as far as the end of its chunk.
    RP_INLINE Total merge_rest(Total total, Index position) const {
      const int64_t row = target(position);
      const Index end = min((position / kChunk + 1) * kChunk, Index(args.count));
      while (++position < end && target(position) == row) total = merge(total, value(position));
      return total;
    }
  };

  static RP_INLINE void run(const Args& args) {
    const bool finds_leads = args.phase == 0;
    const Index flat = Index(blockIdx.x) * kThreads + threadIdx.x;
    const Index all_items = quotient(flat, args.width);
    const Index items = finds_leads ? args.chunks : args.count;
    const Sorted sorted{args, quotient(all_items, items), flat - all_items * args.width};
    const Index item = all_items - sorted.batch * items;
    const Index position = finds_leads ? item * kChunk : item;
    Nvidia::wait_for_inputs();
    if (sorted.batch >= args.batch || sorted.is_head(position) == finds_leads) return;
    if (finds_leads) {
      sorted.lead(item) = sorted.merge_rest(sorted.value(position), position);
      return;
    }

    const int64_t row = sorted.target(position);
    if (!is_within(row, args.rows)) return;
    Result& out = args.out[(sorted.batch * args.rows + row) * args.width + sorted.column];
    Total total = sorted.merge_rest(merge(convert<Total>(out), sorted.value(position)), position);
    for (Index chunk = position / kChunk + 1;
         chunk < args.chunks && sorted.target(chunk * kChunk) == row; ++chunk)
      total = merge(total, sorted.lead(chunk));
    out = convert<Result>(total);
  }
};

}  // namespace reprise
