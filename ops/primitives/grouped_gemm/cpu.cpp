#include "ops/primitives/map/cpu.h"

#include <algorithm>

#include "ops/primitives/gemm/cpu_gemm.h"
#include "ops/primitives/map/lanes.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

Formula weights_of(Formula formula, int64_t group) {
  for (Formula::Term& term : formula.terms) {
    if (term.fn != Fn::kIndex || term.integer != 0) continue;
    term.fn = Fn::kLiteral;
    term.integer = group;
  }
  return formula;
}

}  // namespace

// One group's weights are expanded at a time.
void grouped_gemm_cpu(const CpuCall& call) {
  constexpr int64_t kGrainMacs = 1 << 18;
  const auto& gemm = call.as<GroupedGemm>();
  const int64_t n = gemm.shape[1].hint();
  const int64_t k = gemm.shape[2].hint();
  Tensor copy;
  const Strided a = as_dense(call.inputs[GroupedGemm::kA], DType::kFloat32, copy);
  std::map<int64_t, Dims> members;
  for (int64_t row = 0; row < a.rows(); ++row)
    members[call.inputs[GroupedGemm::kGroups].as<int64_t>()[row]].push_back(row);

  const Strided& out = call.outputs[0];
  const Tensor weights(DType::kFloat32, {1, n, k});
  for (const auto& [group, rows] : members) {
    run_formula(weights_of(gemm.formula, group), call.inputs, nullptr, Strided::of(weights),
                call.symbols);
    const int64_t m = std::ssize(rows);
    std::vector<float> gathered(m * k);
    std::vector<float> sums(m * n);
    for (int64_t i = 0; i < m; ++i) std::copy_n(a.as<float>() + rows[i] * k, k, &gathered[i * k]);
    parallel_for(n, kGrainMacs / (m * k), [&](int64_t begin, int64_t end) {
      const Matrix<float> part{weights.data_as<float>() + begin * k, k, 1};
      multiply<float>({{gathered.data(), k, 1}, part, &sums[begin], n, m, end - begin, k});
    });
    for (int64_t i = 0; i < m; ++i) {
      store_lanes(DType::kFloat32, &sums[i * n], out.dtype,
                  out.data + rows[i] * n * size_of(out.dtype), n);
    }
  }
}

}  // namespace reprise
