// Grouped GEMM, as a mixture of experts needs it. A block takes one group and some of its columns.
// It finds the group's rows itself, so nothing is sorted first, and a group with no rows reads no
// weights.
//
// The weights are the tensor cores' A operand, in tiles of 16 rows, and the activations are B, in
// tiles of 8 (see warp.cuh). Which k sits where in a fragment is free, as long as both agree, so
// lane 4 g + t takes the eight from 8 t on, straight from their formulas.
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"
#include "ops/device/warp.cuh"

namespace reprise {

template <class Config>
struct GroupedGemm {
  using Args = Config::Args;  // m, groups, out
  using Index = Config::Index;
  using Element = Config::Element;  // if it has 16 bits, there is an Mma too
  using A = Config::A;
  using Weights = Config::Weights;
  static constexpr int kN = Config::kN;
  static constexpr int kK = Config::kK;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kSplitK = Config::kSplitK;  // 1, or all the warps
  static constexpr int kTilesM = Config::kTilesM;  // of a warp
  static constexpr int kTilesN = Config::kTilesN;
  static constexpr int kAhead = Config::kAhead;    // steps of K whose weights are loaded at once
  static constexpr int kWindow = Config::kWindow;  // the rows that are searched at once

  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kStepK = 32 * kSplitK;
  static constexpr int kSteps = (kK + kStepK - 1) / kStepK;
  static_assert(kSplitK == 1 || (kSplitK == kWarps && kTilesM * kTilesN == 1));

  /// [2 h + e] is the weights' row g + 8 h, and the activations' row 2 t + e.
  using Sums = float[kTilesN][kTilesM][4];

  /// Up to 8 kTilesM rows of one group.
  struct Rows {
    Index first;
    const uint16_t* offsets;
    int count;

    RP_INLINE Index operator[](int i) const { return first + offsets[min(i, count - 1)]; }
  };

  static RP_INLINE int g() { return threadIdx.x % 32 / 4; }
  static RP_INLINE int t() { return threadIdx.x % 4; }
  static RP_INLINE int column(int tile, int h) {
    const int warp = blockIdx.y * (kWarps / kSplitK) + threadIdx.x / 32 / kSplitK;
    return (warp * kTilesN + tile) * 16 + 8 * h + g();
  }

  template <class F>
  static RP_INLINE Vector<float, 8> load(const Args& args, Index row, int step) {
    const int k = step * kStepK + (threadIdx.x / 32 % kSplitK * 4 + t()) * 8;
    Vector<float, 8> values{};
#pragma unroll
    for (int i = 0; i < 8; i += F::kWidth) {
      if (kK % (kAhead * kStepK) != 0 && k + i >= kK) continue;
      const auto part = evaluate<F>(args, row, Index(k + i));
#pragma unroll
      for (int j = 0; j < F::kWidth; ++j) values[i + j] = part[j];
    }
    return values;
  }

  static RP_INLINE Vector<float, 8> load_weights(const Args& args, Index group, int tile, int h,
                                                 int step) {
    return load<Weights>(args, group * kN + min(column(tile, h), kN - 1), step);
  }

  static RP_INLINE Vector<uint32_t, 4> packed(const Vector<float, 8>& x) {
    return lanes<4>([&](int i) { return pack<Element>(x[2 * i], x[2 * i + 1]); });
  }

  static RP_INLINE void multiply(const Args& args, Index group, const Rows& rows, Sums& sums)
    requires kIsHalfWidth<Element>
  {
    const auto own = lanes<kTilesM>([&](int tile) { return rows[8 * tile + g()]; });
#pragma unroll 1
    for (int first = 0; first < kSteps; first += kAhead) {
      const auto w = lanes<kAhead>([&](int step) {
        return lanes<2 * kTilesN>(
            [&](int i) { return packed(load_weights(args, group, i / 2, i % 2, first + step)); });
      });
#pragma unroll
      for (int m = 0; m < kTilesM; ++m) {
        if (m > 0 && 8 * m >= rows.count) continue;
#pragma unroll
        for (int step = 0; step < kAhead; ++step) {
          const auto x = packed(load<A>(args, own[m], first + step));
#pragma unroll
          for (int j = 0; j < 2 * kTilesN; ++j) {
            const auto &upper = w[step][j / 2 * 2], &lower = w[step][j / 2 * 2 + 1];
            const int i = j % 2 * 2;
            const uint32_t a[4] = {upper[i], lower[i], upper[i + 1], lower[i + 1]};
            Config::Mma::mma_sync(sums[j / 2][m], a, x[i], x[i + 1]);
          }
        }
      }
    }
  }

  /// float32, on FMA instructions. Each lane sums its own k for all eight rows.
  static RP_INLINE void multiply(const Args& args, Index group, const Rows& rows, Sums& sums)
    requires(!kIsHalfWidth<Element> && kTilesM == 1)
  {
    float partial[8][2 * kTilesN] = {};
#pragma unroll 1
    for (int step = 0; step < kSteps; ++step) {
      const auto w =
          lanes<2 * kTilesN>([&](int i) { return load_weights(args, group, i / 2, i % 2, step); });
#pragma unroll
      for (int row = 0; row < 8; ++row) {
        if (row >= rows.count) continue;
        const auto x = load<A>(args, rows[row], step);
#pragma unroll
        for (int i = 0; i < 16 * kTilesN; ++i) partial[row][i / 8] += w[i / 8][i % 8] * x[i % 8];
      }
    }
#pragma unroll
    for (int row = 0; row < 8; ++row) {
#pragma unroll
      for (int i = 0; i < 2 * kTilesN; ++i) {
        const float sum = sum_in_team<Nvidia, 4>(partial[row][i]);
        if (row / 2 == t()) sums[i / 2][0][i % 2 * 2 + row % 2] = sum;
      }
    }
  }

  /// Leaves the sums of all the warps with the first.
  static RP_INLINE void add_up(float (&sums)[4]) {
    __shared__ Vector<float, 4> partial[kThreads];
    __syncthreads();  // the last call's have been read
    partial[threadIdx.x] = {sums[0], sums[1], sums[2], sums[3]};
    __syncthreads();
    for (int other = threadIdx.x + 32; threadIdx.x < 32 && other < kThreads; other += 32) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += partial[other][i];
    }
  }

  static RP_INLINE void compute(const Args& args, Index group, const Rows& rows) {
    Sums sums = {};
    multiply(args, group, rows, sums);
    if constexpr (kSplitK > 1) add_up(sums[0][0]);
    if (threadIdx.x / 32 % kSplitK != 0) return;
#pragma unroll
    for (int i = 0; i < kTilesN * kTilesM * 4; ++i) {
      const int n = i / 4 / kTilesM;
      const int m = i / 4 % kTilesM;
      const int row = 8 * m + 2 * t() + i % 2;
      if (const int at = column(n, i / 2 % 2); row < rows.count && at < kN)
        args.out[rows[row] * kN + at] = convert<Element>(sums[n][m][i % 4]);
    }
  }

  static RP_INLINE void run(const Args& args) {
    const Index group = blockIdx.x;
    Nvidia::wait_for_inputs();
    // Their order varies from run to run, but no row's result depends on its place.
    __shared__ uint16_t members[kWindow];
    __shared__ int count;
    for (Index first = 0; first < args.m; first += kWindow) {
      __syncthreads();
      if (threadIdx.x == 0) count = 0;
      __syncthreads();
      const int searched = min(Index(kWindow), args.m - first);
#pragma unroll 8
      for (int row = threadIdx.x; row < searched; row += kThreads) {
        if (args.groups[first + row] == group) members[atomicAdd(&count, 1)] = row;
      }
      __syncthreads();
      for (int done = 0; done < count; done += 8 * kTilesM)
        compute(args, group, {first, members + done, min(count - done, 8 * kTilesM)});
    }
  }
};

}  // namespace reprise
