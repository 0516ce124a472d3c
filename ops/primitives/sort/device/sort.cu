// A merge sort that keeps only as many of each run as are asked for, so a top-k is little more than
// its first launch. One kernel serves all launches, so that no length needs another.
//
// The first launch sorts tiles in shared memory; several short rows share a tile. In each later one
// a thread finds its item's place in the merged run, by a binary search of the other runs.
#include "ops/device/nvidia.cuh"
#include "ops/primitives/sort/device/key.h"

namespace reprise {

template <class Config>
struct MergeSort {
  // rows, columns, fan_in, out; from and to, each with its runs, span and kept
  using Args = Config::Args;
  using Index = Config::Index;
  using Element = Config::Element;  // the formula that reads one
  using Key = Config::Key;
  static constexpr int kThreads = Config::kThreads;
  static constexpr bool kDescending = Config::kDescending;

  using Item = SortItem<Key>;
  static constexpr int kTile = 2 * kThreads;

  /// A row's last run is the result.
  static RP_INLINE void store(const Args& args, Index row, Index run, Index place,
                              const Item& item) {
    if (place >= args.to_kept) return;
    const Index at = (row * args.to_runs + run) * args.to_kept + place;
    if (args.to_runs == 1) {
      args.out[at] = item.position;
    } else {
      static_cast<Item*>(args.to)[at] = item;
    }
  }

  /// A bitonic network on each run of `span` items. A thread orders one pair in each step.
  static RP_INLINE void sort_runs(Item* tile, int span) {
    for (int length = 2; length <= span; length *= 2) {
      for (int distance = length / 2; distance > 0; distance /= 2) {
        const int low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
        const int high = low ^ (distance == length / 2 ? length - 1 : distance);
        // Steps of up to 32 stay within a warp's own 64 items.
        distance > 32 ? __syncthreads() : __syncwarp();
        const Item a = tile[low];
        const Item b = tile[high];
        if (b < a) {
          tile[low] = b;
          tile[high] = a;
        }
        if (distance == 64) __syncthreads();
      }
    }
  }

  /// For a few short rows, such as a router's, one pass is quicker than the network's many steps.
  static constexpr int kMostCounted = 128;
  static RP_INLINE int rank_in(const Item* run, int span, const Item item) {
    int rank = 0;
#pragma unroll 8
    for (int other = 0; other < span; ++other) rank += run[other] < item;
    return rank;
  }

  static RP_INLINE void sort_tile(const Args& args) {
    __shared__ Item tile[kTile];
    const auto for_own_slots = [&](const auto& work) {
      for (int slot = threadIdx.x; slot < kTile; slot += kThreads) {
        const Index flat = Index(blockIdx.x) * kTile + slot;
        const Index all_runs = quotient(flat, args.to_span);
        const Index row = quotient(all_runs, args.to_runs);
        work(slot, row, all_runs - row * args.to_runs, flat & (args.to_span - 1));
      }
    };
    for_own_slots([&](int slot, Index row, Index run, Index place) {
      const Index column = run * args.to_span + place;
      const bool exists = row < args.rows && column < args.columns;
      tile[slot] = {
          exists ? sort_key<Key>(evaluate<Element>(args, row, column)[0], kDescending) : ~Key(0),
          Key(column)};
    });
    __syncthreads();
    if (args.to_span <= kMostCounted && args.rows * args.to_span <= kThreads) {
      return for_own_slots([&](int slot, Index row, Index run, Index place) {
        if (row < args.rows)
          store(args, row, run, rank_in(tile + slot - place, args.to_span, tile[slot]), tile[slot]);
      });
    }
    sort_runs(tile, args.to_span);
    __syncthreads();
    for_own_slots([&](int slot, Index row, Index run, Index place) {
      if (row < args.rows) store(args, row, run, place, tile[slot]);
    });
  }

  static RP_INLINE Index count_less(const Item* run, Index length, const Item& item) {
    Index low = 0;
    for (Index high = length; low < high;) {
      const Index middle = low + (high - low) / 2;
      if (run[middle] < item) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  static RP_INLINE void merge_runs(const Args& args) {
    const Index flat = Index(blockIdx.x) * kThreads + threadIdx.x;
    const Index all_runs = quotient(flat, args.from_kept);
    const Index row = quotient(all_runs, args.from_runs);
    const Index own = all_runs - row * args.from_runs;
    const auto length_of = [&](Index run) {
      return min(args.from_kept, args.columns - run * args.from_span);
    };
    Index place = flat - all_runs * args.from_kept;
    if (row >= args.rows || place >= length_of(own)) return;

    const Item* runs = static_cast<const Item*>(args.from) + row * args.from_runs * args.from_kept;
    const Item item = runs[own * args.from_kept + place];
    const Index merged = quotient(own, args.fan_in);
    const Index end = min((merged + 1) * args.fan_in, args.from_runs);
    for (Index run = merged * args.fan_in; run < end && place < args.to_kept; ++run) {
      if (run != own) place += count_less(runs + run * args.from_kept, length_of(run), item);
    }
    store(args, row, merged, place, item);
  }

  static RP_INLINE void run(const Args& args) {
    Nvidia::wait_for_inputs();
    args.fan_in == 0 ? sort_tile(args) : merge_runs(args);
  }
};

}  // namespace reprise
