// Makes the queries and the new keys and values, with any RmsNorm and RoPE.
#pragma once

#include "ops/device/formula.h"

namespace reprise {

/// A core that adds up the summands of kThreads neighbouring threads. It does so only when the
/// formula reads it, so that the formula's lookups do not wait for the shuffles.
template <int kThreads>
struct HeadSum {
  Vector<float, 8> summands;

  RP_INLINE operator Vector<float, 8>() const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += summands[i];
    const uint32_t team = ~0U >> (32 - kThreads) << (threadIdx.x % 32 / kThreads * kThreads);
#pragma unroll
    for (int step = kThreads / 2; step > 0; step /= 2) sum += __shfl_xor_sync(team, sum, step);
    return lanes<8>([&](int) { return sum; });
  }
};

/// Makes eight elements of a head. The threads that have the rest must call it too.
template <class Formula, class Summands = void, int kThreads = 1>
struct HeadMaker {
  template <class Args, class Index>
  static RP_INLINE auto make(const Args& args, Index row, Index column) {
    if constexpr (kSame<Summands, void>) {
      return evaluate<Formula>(args, row, column);
    } else {
      return evaluate<Formula>(args, row, column,
                               HeadSum<kThreads>{evaluate<Summands>(args, row, column)});
    }
  }
};

template <class Config>
struct Heads {
  static constexpr int kThreads = Config::kHeadDim / 8;
  using Queries = HeadMaker<typename Config::Queries, typename Config::QuerySummands, kThreads>;
  using Keys = HeadMaker<typename Config::Keys, typename Config::KeySummands, kThreads>;
  using Values = HeadMaker<typename Config::Values>;
};

}  // namespace reprise
