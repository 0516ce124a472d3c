// Quantises rows over their own ranges.
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"
#include "ops/primitives/quantise/device/range.h"

namespace reprise {

template <class Config>
struct QuantiseParts {
  using Args = Config::Args;  // columns, out, scales, and for integers zeros
  using Index = Config::Index;
  using Element = Config::Element;  // the formula that reads one
  using Code = Config::Code;
  static constexpr int kWidth = Element::kWidth;
  using Values = Vector<float, kWidth>;

  static RP_INLINE ValueRange widened(ValueRange range, const Values& x) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) range = range.with({x[i], x[i]});
    return range;
  }
  template <int kTeam>
  static RP_INLINE ValueRange of_team(const ValueRange& own) {
    return merge_in_team<Nvidia, kTeam>(own, [](ValueRange a, ValueRange b) { return a.with(b); });
  }
  static RP_INLINE void store(const Args& args, const RangeQuantiser<Code>& quantiser, Index row,
                              Index column, const Values& x) {
    store_vector(args.out + (row * args.columns + column),
                 saturated<Code>(lanes<kWidth>([&](int i) { return quantiser.steps(x[i]); })));
    if (column > 0) return;
    args.scales[row] = quantiser.scale;
    if constexpr (!kIsFloat<Code>) args.zeros[row] = quantiser.zero;
  }
};

/// A team of threads to each row, which it holds in registers if kHeld vectors each are enough.
template <class Config>
struct QuantiseRows {
  using Args = Config::Args;  // QuantiseParts', and rows
  using Index = Config::Index;
  using Element = Config::Element;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kTeam = Config::kTeam;
  static constexpr int kHeld = Config::kHeld;

  using Parts = QuantiseParts<Config>;
  static constexpr int kStep = kTeam * Parts::kWidth;

  static RP_INLINE void run(const Args& args) {
    const Index own_row = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
    const Index row = min(own_row, args.rows - 1);
    const Index first = threadIdx.x % kTeam * Parts::kWidth;
    const auto for_each_vector = [&](const auto& visit) {
      if constexpr (kHeld > 0) {
#pragma unroll
        for (int v = 0; v < kHeld; ++v) {
          if ((v + 1) * kStep <= args.columns || first + v * kStep < args.columns)
            visit(v, first + v * kStep);
        }
      } else {
        for (Index column = first; column < args.columns; column += kStep) visit(0, column);
      }
    };
    Nvidia::wait_for_inputs();

    typename Parts::Values held[kHeld + 1];
    ValueRange range;
    for_each_vector([&](int v, Index column) {
      range = Parts::widened(range, held[v] = evaluate<Element>(args, row, column));
    });
    const RangeQuantiser<typename Parts::Code> quantiser(Parts::template of_team<kTeam>(range));
    if (own_row != row) return;
    for_each_vector([&](int v, Index column) {
      Parts::store(args, quantiser, row, column,
                   kHeld > 0 ? held[v] : evaluate<Element>(args, row, column));
    });
  }
};

/// Many blocks to each row, in two launches of one grid. With kMeasures each finds the range of its
/// share. Then each merges all of those, and quantises its share. If the row's maker found
/// kGivenRanges of them, the second launch is enough.
template <class Config>
struct QuantiseLongRows {
  using Args = Config::Args;  // QuantiseParts', and ranges
  using Index = Config::Index;
  using Element = Config::Element;
  static constexpr int kThreads = Config::kThreads;
  static constexpr bool kMeasures = Config::kMeasures;
  static constexpr int kGivenRanges = Config::kGivenRanges;

  using Parts = QuantiseParts<Config>;

  static RP_INLINE void run(const Args& args) {
    const Index row = blockIdx.y;
    const Index first = (Index(blockIdx.x) * kThreads + threadIdx.x) * Parts::kWidth;
    const Index step = Index(gridDim.x) * kThreads * Parts::kWidth;
    const Index last = args.columns - Parts::kWidth;
    ValueRange* ranges = args.ranges + row * gridDim.x;
    Nvidia::wait_for_inputs();

    ValueRange range;
    if constexpr (kMeasures) {
      // Backwards, for the L2 cache: the end was written last, and the start is read next.
#pragma unroll 4
      for (Index column = last - first; column >= 0; column -= step)
        range = Parts::widened(range, evaluate<Element>(args, row, column));
      range = Parts::template of_team<kThreads>(range);
      if (threadIdx.x == 0) ranges[blockIdx.x] = range;
    } else {
      auto x = evaluate<Element>(args, row, min(first, last));
      for (int block = threadIdx.x; block < (kGivenRanges > 0 ? kGivenRanges : gridDim.x);
           block += kThreads)
        range = range.with(ranges[block]);
      const RangeQuantiser<typename Parts::Code> quantiser(
          Parts::template of_team<kThreads>(range));
      for (Index column = first; column <= last; column += step) {
        const auto next = evaluate<Element>(args, row, min(column + step, last));
        Parts::store(args, quantiser, row, column, x);
        x = next;
      }
    }
  }
};

}  // namespace reprise
