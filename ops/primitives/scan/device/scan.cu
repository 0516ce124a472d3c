// Running sums or products along each row. To compact a mask is to sum it, and to store each true
// element's position at the sum before it.
//
// A team of threads walks a segment of a row in tiles, each thread with kRun neighbouring elements.
// Where rows have several segments, a first launch finds only each segment's total, and the second
// starts each from the totals before it. So the order of the sums is fixed.
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"

namespace reprise {

template <class Config>
struct ScanRows {
  using Args =
      Config::Args;  // rows, columns, segments, segment_length, totals_only, totals, count, out
  using Index = Config::Index;
  using Element = Config::Element;  // the formula that reads one
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kTeam = Config::kTeam;
  static constexpr int kRun = Config::kRun;
  static constexpr bool kMultiplies = Config::kMultiplies;
  static constexpr bool kExclusive = Config::kExclusive;
  static constexpr bool kCompacts = Config::kCompacts;

  using Total = Lane<typename Element::Result>;
  static constexpr Total kNothing = kMultiplies ? 1 : 0;

  static RP_INLINE Total merge(Total a, Total b) {
    return kMultiplies ? fn::mul(a, b) : fn::add(a, b);
  }

  struct Prefix {
    Total before, all;
  };

  /// The merged values of the team's earlier threads, and of all its threads.
  static RP_INLINE Prefix scan_team(Total own) {
    constexpr int kLanes = kTeam < 32 ? kTeam : 32;
    const int lane = threadIdx.x % kLanes;
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const Total earlier = __shfl_up_sync(~0U, own, distance, kLanes);
      if (lane >= distance) own = merge(earlier, own);
    }
    const Total earlier = __shfl_up_sync(~0U, own, 1, kLanes);
    Prefix prefix{lane > 0 ? earlier : kNothing, __shfl_sync(~0U, own, kLanes - 1, kLanes)};
    if constexpr (kTeam > 32) {
      Total* slots = Nvidia::warp_slots<Total>();
      __syncthreads();  // the last tile's values have been read
      slots[threadIdx.x / 32] = prefix.all;
      __syncthreads();
      slots += threadIdx.x / kTeam * (kTeam / 32);
      prefix.all = kNothing;
#pragma unroll
      for (int warp = 0; warp < kTeam / 32; ++warp) {
        if (warp == threadIdx.x % kTeam / 32) prefix.before = merge(prefix.all, prefix.before);
        prefix.all = merge(prefix.all, slots[warp]);
      }
    }
    return prefix;
  }

  template <class Out>
  static RP_INLINE void store(Out* row, Index column, Total before, Total element) {
    if constexpr (kCompacts) {
      if (element != 0) row[before] = column;
    } else {
      row[column] = convert<Out>(kExclusive ? before : merge(before, element));
    }
  }

  static RP_INLINE void run(const Args& args) {
    const Index own_part = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
    const Index part = min(own_part, args.rows * args.segments - 1);
    const Index row = quotient(part, args.segments);
    const Index segment = part - row * args.segments;
    const Index begin = segment * args.segment_length;
    const Index end = begin + min(args.segment_length, args.columns - begin);
    const int member = threadIdx.x % kTeam;
    Total* totals = static_cast<Total*>(args.totals) + row * args.segments;
    Nvidia::wait_for_inputs();

    Total carried = kNothing;
    if (args.segments > 1) {
      if (args.totals_only) {
#pragma unroll 4
        for (Index column = begin + member; column < end; column += kTeam)
          carried = merge(carried, evaluate<Element>(args, row, column)[0]);
      } else {
        for (Index earlier = member; earlier < segment; earlier += kTeam)
          carried = merge(carried, totals[earlier]);
      }
      carried = scan_team(carried).all;
      if (args.totals_only) {
        if (member == 0) totals[segment] = carried;
        return;
      }
    }
    for (Index tile = begin; tile < end; tile += kTeam * kRun) {
      const Index first = tile + member * kRun;
      const auto x = lanes<kRun>([&](int i) {
        return first + i < end ? evaluate<Element>(args, row, first + i)[0] : kNothing;
      });
      Total own = kNothing;
      for (int i = 0; i < kRun; ++i) own = merge(own, x[i]);
      const Prefix prefix = scan_team(own);
      Total before = merge(carried, prefix.before);
      for (int i = 0; i < kRun; ++i) {
        if (first + i < end && part == own_part)
          store(args.out + row * args.columns, first + i, before, x[i]);
        before = merge(before, x[i]);
      }
      carried = merge(carried, prefix.all);
    }
    if (kCompacts && end == args.columns && member == 0) *args.count = carried;
  }
};

}  // namespace reprise
