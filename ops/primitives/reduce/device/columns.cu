// Reduces along an axis whose neighbours lie far apart in memory, such as the pixels of each
// channel of an image that is stored channels last. Element sees that axis as its rows.
//
// A block takes kLanes neighbouring vectors of columns, and a team of kTeam threads goes down each.
// A warp's threads lie across the vectors first, so its loads fill whole sectors.
#include "ops/device/nvidia.cuh"
#include "ops/primitives/reduce/device/moments.h"

namespace reprise {

template <class Config>
struct ReduceColumns {
  using Args = Config::Args;  // count, length, columns, out, and for moments, variance
  using Index = Config::Index;
  using Element = Config::Element;  // the formula that reads one
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kTeam = Config::kTeam;
  static constexpr auto kFolding = Folding(Config::kFolding);
  static constexpr bool kLastIndex = Config::kLastIndex;

  using Part = Fold<Lane<typename Element::Result>, kFolding>;
  static constexpr int kWidth = Element::kWidth;
  static constexpr int kThreads = kLanes * kTeam;
  static constexpr int kStretch = 8;
  /// A team's members in one warp, and the parts of a column that are left once those are merged.
  static constexpr int kMembers = kLanes < 32 ? 32 / kLanes : 1;
  static constexpr int kParts = kTeam / kMembers;

  static RP_INLINE void store_result(const Args& args, Index at, const Part& whole) {
    const auto store = [&](auto* to, auto value) {
      store_vector(to + at, lanes<1>([&](int) { return value; }));
    };
    const auto result = whole.result(args.length);
    if constexpr (kFolding == Folding::kMoments) {
      store(args.out, result.mean);
      store(args.variance, result.variance);
    } else {
      store(args.out, result);
    }
  }

  static RP_INLINE void run(const Args& args) {
    __shared__ __align__(16) char memory[kParts * kLanes * kWidth * sizeof(Part)];
    const auto slots = reinterpret_cast<Part(*)[kLanes * kWidth]>(memory);
    const int lane = threadIdx.x % kLanes;
    const int member = threadIdx.x / kLanes;
    const Index block_first = Index(blockIdx.x) * kLanes * kWidth;
    const Index first = min(block_first + lane * kWidth, Index(args.count - kWidth));
    const Index outer = quotient(first, args.columns);
    const Index column = first - outer * args.columns;
    wait_for_inputs();
    let_next_kernel_start();

    Part parts[kWidth];
#pragma unroll 1
    for (Index start = member; start < args.length; start += kStretch * kTeam) {
      // Clamped rather than skipped, so that all of a stretch's loads are on their way at once.
      const auto x = lanes<kStretch>([&](int k) {
        const Index step = min(start + k * kTeam, Index(args.length - 1));
        return evaluate<Element>(args, outer * args.length + step, column);
      });
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        Part stretch{x[0][i], widen(start)};
#pragma unroll
        for (int k = 1; k < kStretch; ++k) {
          const Index step = start + k * kTeam;
          if (step < args.length) stretch.merge({x[k][i], widen(step)}, kLastIndex);
        }
        parts[i].merge(stretch, kLastIndex);
      }
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
#pragma unroll
      for (int mask = kLanes; mask < 32; mask *= 2)
        parts[i].merge(Nvidia::shuffle_xor(parts[i], mask), kLastIndex);
      if (member % kMembers == 0) slots[member / kMembers][lane * kWidth + i] = parts[i];
    }
    __syncthreads();
    for (int own = threadIdx.x; own < kLanes * kWidth; own += kThreads) {
      Part whole = slots[0][own];
#pragma unroll
      for (int part = 1; part < kParts; ++part) whole.merge(slots[part][own], kLastIndex);
      if (block_first + own < args.count) store_result(args, block_first + own, whole);
    }
  }
};

}  // namespace reprise
