// The grouped GEMM for so few rows that they seldom share a group, as in decode. A warp takes one
// row and kColumns rows of its group's weights, which it reads in runs of up to 512 bytes: DRAM is
// slow at the 64 that an MMA's fragment has of each. Rows of one group meet in the L2 cache.
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"

namespace reprise {

template <class Config>
struct GroupedGemv {
  using Args = Config::Args;  // groups, out
  using Index = Config::Index;
  using Element = Config::Element;
  using A = Config::A;
  using Weights = Config::Weights;
  static constexpr int kN = Config::kN;
  static constexpr int kK = Config::kK;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kColumns = Config::kColumns;
  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kMinBlocks = 8;  // or the compiler saves registers by loading in turn

  static constexpr int kWidth = A::kWidth;

  static RP_INLINE void run(const Args& args) {
    const int lane = threadIdx.x % 32;
    const Index row = blockIdx.x;
    const int first = (blockIdx.y * kWarps + threadIdx.x / 32) * kColumns;
    Nvidia::wait_for_inputs();
    const Index group = args.groups[row];

    float sums[kColumns] = {};
#pragma unroll 1
    for (int start = 0; start < kK; start += 32 * kWidth) {
      const Index k = start + lane * kWidth;
      if (kK % (32 * kWidth) != 0 && k >= kK) break;
      const auto x = evaluate<A>(args, row, k);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const auto w = evaluate<Weights>(args, group * kN + min(first + c, kN - 1), k);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) sums[c] += x[i] * w[i];
      }
    }
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const float sum = sum_in_team<Nvidia, 32>(sums[c]);
      if (lane == c && first + c < kN) args.out[row * kN + first + c] = convert<Element>(sum);
    }
  }
};

}  // namespace reprise
