// Reduces each row, a team of threads to each.
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"
#include "ops/primitives/reduce/device/fold.h"

namespace reprise {

template <class Config>
struct ReduceRows {
  using Args = Config::Args;  // rows, columns, out
  using Index = Config::Index;
  using Element = Config::Element;  // the formula that reads or computes one
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kTeam = Config::kTeam;
  static constexpr auto kFolding = Folding(Config::kFolding);
  static constexpr bool kLastIndex = Config::kLastIndex;

  static RP_INLINE void run(const Args& args) {
    using Part = Fold<Lane<typename Element::Result>, kFolding>;
    constexpr int kWidth = Element::kWidth;
    const Index own_row = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
    const Index row = min(own_row, args.rows - 1);
    const Index first = threadIdx.x % kTeam * kWidth;
    Nvidia::wait_for_inputs();

    Part part;
#pragma unroll 8
    for (Index column = first; column < args.columns; column += kTeam * kWidth) {
      const auto x = evaluate<Element>(args, row, column);
      for (int i = 0; i < kWidth; ++i) part.merge({x[i], column + i}, kLastIndex);
    }
    part = merge_in_team<Nvidia, kTeam>(part, [](Part a, const Part& b) {
      a.merge(b, kLastIndex);
      return a;
    });
    if (own_row == row && first == 0) {
      store_vector(args.out + row, lanes<1>([&](int) { return part.result(args.columns); }));
    }
  }
};

}  // namespace reprise
