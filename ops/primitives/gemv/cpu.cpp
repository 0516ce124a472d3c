#include "ops/primitives/unpack/cpu.h"
#include "ops/primitives/gemm/gated.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {
namespace {

float dot(std::span<const float> a, const float* b) {
  constexpr size_t kLanes = 8;  // sums that the compiler can keep in one vector
  std::array<float, kLanes> sums{};
  for (size_t start = 0; start < a.size(); start += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[start + lane] * b[start + lane];
  }
  float sum = 0;
  for (const float part : sums) sum += part;
  return sum;
}

void as_gemm(const CpuCall& call) {
  const auto& gemv = call.as<Gemv>();
  const Tensor weights(call.inputs[0].dtype, {call.inputs[1].rows(), call.inputs[0].columns()});
  std::vector<Strided> inputs = call.inputs;
  inputs[1] = Strided::of(weights);
  unpack_cpu({gemv.packing.value_or(Unpack{}),
              {call.inputs.begin() + 1, call.inputs.end()},
              {inputs[1]},
              call.symbols});
  gemm_cpu({Gemm{gemv.epilogue}, inputs, call.outputs, call.symbols});
}

}  // namespace

void gemv_cpu(const CpuCall& call) {
  constexpr int64_t kGrainWeights = 1 << 16;
  const auto& gemv = call.as<Gemv>();
  Strided given = call.inputs[0];
  if (gemv.packing && !Gemv::has_few_rows(to_shape(given.shape), true)) return as_gemm(call);
  Tensor normalised;
  if (gemv.norm) {
    normalised = Tensor(gemv.norm->epilogue.dtype(), given.shape);
    given = Strided::of(normalised);
    norm_cpu({*gemv.norm, call.inputs, {given}, call.symbols});
  }
  Tensor copy;
  const Strided a = as_dense(given, DType::kFloat32, copy);
  const Strided& weights = call.inputs[1];
  const int64_t m = a.rows();
  const int64_t k = a.columns();
  with_gemm_epilogue(call, gemv.epilogue, DType::kFloat32, [&](const Strided& out) {
    parallel_for(out.columns(), kGrainWeights / k, [&](int64_t begin, int64_t end) {
      std::vector<float> column(k);
      for (int64_t index = begin; index < end; ++index) {
        if (gemv.packing) {
          unpack_row(*gemv.packing, std::span(call.inputs).subspan(1), index, column.data());
        } else {
          load_lanes(weights.dtype, weights.data + index * k * size_of(weights.dtype), 1,
                     column.data(), k);
        }
        for (int64_t row = 0; row < m; ++row)
          out.as<float>()[row * out.columns() + index] = dot(column, a.as<float>() + row * k);
      }
    });
  });
}

}  // namespace reprise
