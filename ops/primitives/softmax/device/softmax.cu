// Softmax along rows, a team of threads to each. The row is read three times; the cache serves the
// second and third.
#include "ops/device/exponent.h"
#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"

namespace reprise {

template <class Config>
struct SoftmaxRows {
  using Args = Config::Args;  // rows, columns, out
  using Index = Config::Index;
  using Scores = Config::Scores;  // the formula that reads them
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kTeam = Config::kTeam;
  static constexpr bool kLog = Config::kLog;
  static constexpr bool kZeroMaskedRows = Config::kZeroMaskedRows;

  static RP_INLINE void run(const Args& args) {
    using Real = Lane<typename Scores::Result>;
    constexpr int kWidth = Scores::kWidth;
    const Index own_row = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
    const Index row = min(own_row, args.rows - 1);
    const auto for_each_vector = [&](const auto& visit) {
      for (Index column = threadIdx.x % kTeam * kWidth; column < args.columns;
           column += kTeam * kWidth) {
        visit(column, evaluate<Scores>(args, row, column));
      }
    };
    Nvidia::wait_for_inputs();

    Real highest = evaluate<Scores>(args, row, Index(0))[0];
    for_each_vector([&](Index, const auto& x) {
      for (int i = 0; i < kWidth; ++i) highest = fn::max(highest, x[i]);
    });
    highest = merge_in_team<Nvidia, kTeam>(highest, [](Real a, Real b) { return fn::max(a, b); });

    Real sum = 0;
    for_each_vector([&](Index, const auto& x) {
      for (int i = 0; i < kWidth; ++i) sum += fn::exp(x[i] - highest);
    });
    sum = sum_in_team<Nvidia, kTeam>(sum);

    if (own_row != row) return;
    const Real total = kLog ? fn::log(sum) : 1 / sum;
    const bool is_zero = kZeroMaskedRows && highest == minus_infinity();
    for_each_vector([&](Index column, const auto& x) {
      store_vector(args.out + row * args.columns + column, lanes<kWidth>([&](int i) {
                     if (is_zero) return Real(0);
                     return kLog ? x[i] - highest - total : fn::exp(x[i] - highest) * total;
                   }));
    });
  }
};

}  // namespace reprise
