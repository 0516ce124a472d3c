#include "ops/primitives/cpu.h"

#include "ops/primitives/gemm/cpu_gemm.h"
#include "ops/primitives/gemm/gated.h"
#include "ops/primitives/gemm/int16_weights.h"
#include "ops/primitives/map/lanes.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

/// With one B for all, A's leading axes are only more rows.
Strided as_rows(const Strided& a) {
  int64_t stride = 0;
  for (size_t axis = 0; axis + 1 < a.shape.size(); ++axis)
    stride = a.shape[axis] == 1 ? stride : a.strides[axis];
  return {a.data, a.dtype, {a.rows(), a.columns()}, {stride, a.strides.back()}};
}

template <class T>
void multiply_all(const Strided& a, const Strided& b, const Strided& out) {
  constexpr int64_t kGrainMacs = 1 << 18;
  const size_t row_axis = a.shape.size() - 2;
  const int64_t m = a.shape[row_axis];
  const int64_t n = b.shape[row_axis];
  const int64_t k = a.columns();
  const int64_t batch = a.rows() / m;
  // Each piece packs the whole of the operand that is not cut, so cut the longer side.
  const int64_t cuts = ceil_div(thread_count(), batch);
  const int64_t block_m = m > n ? round_up(ceil_div(m, cuts), 16) : m;
  const int64_t block_n = m > n ? n : round_up(ceil_div(n, cuts), 48);
  const int64_t pieces = ceil_div(m, block_m) * ceil_div(n, block_n);
  const auto multiply_pieces = [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t matrix = piece / pieces;
      const int64_t i = m > n ? piece % pieces * block_m : 0;
      const int64_t j = m > n ? 0 : piece % pieces * block_n;
      const auto part = [&](const Strided& x, int64_t first) {
        return Matrix<T>{x.as<T>() + x.offset_of(matrix, row_axis) + first * x.strides[row_axis],
                         x.strides[row_axis], x.strides.back()};
      };
      multiply<T>({part(a, i), part(b, j), out.as<GemmResult<T>>() + (matrix * m + i) * n + j, n,
                   std::min(block_m, m - i), std::min(block_n, n - j), k});
    }
  };
  parallel_for(batch * pieces, kGrainMacs / (block_m * block_n * k), multiply_pieces);
}

/// `x` as `multiply` takes it.
Strided as_operand(const Strided& x, DType dtype, Tensor& keep) {
  return dtype == DType::kFloat32 || x.strides.back() == 1 ? as_dtype(x, dtype, keep)
                                                           : as_dense(x, dtype, keep);
}

void multiply_blocks(const CpuCall& call) {
  const auto& gemm = call.as<Gemm>();
  const Strided& scales = call.inputs[2];
  Tensor a_copy;
  Tensor b_copy;
  const Strided a = as_dense(as_rows(call.inputs[0]), DType::kFloat32, a_copy);
  const Strided b = as_dense(call.inputs[1], DType::kFloat32, b_copy);
  float* weight = b.as<float>();
  for (int64_t n = 0; n < b.rows(); ++n) {
    for (int64_t block = 0; block < scales.rows(); ++block) {
      const float scale = scales.as<float>()[block * b.rows() + n];
      for (int64_t k = 0; k < gemm.block; ++k) *weight++ *= scale;
    }
  }
  with_epilogue(call, gemm.epilogue, DType::kFloat32,
                [&](const Strided& out) { multiply_all<float>(a, b, out); });
}

}  // namespace

void gemm_cpu(const CpuCall& call) {
  if (call.as<Gemm>().block > 0) return multiply_blocks(call);
  const bool in_int16 = multiplies_in_int16(call);
  const DType result =
      in_int16 ? core_dtype(call.inputs[0].dtype) : lane_dtype(call.inputs[0].dtype);
  const DType operands = in_int16 ? DType::kInt16 : result;
  Tensor a_copy;
  Tensor b_copy;
  const Strided b = as_operand(call.inputs[1], operands, b_copy);
  const Strided a =
      as_operand(b.shape.size() == 2 ? as_rows(call.inputs[0]) : call.inputs[0], operands, a_copy);
  with_gemm_epilogue(call, call.as<Gemm>().epilogue, result, [&](const Strided& out) {
    if (in_int16)
      return through_float64(out, [&](const Strided& sums) { multiply_all<int16_t>(a, b, sums); });
    visit_lane(result, [&]<class T>(T) { multiply_all<T>(a, b, out); });
  });
}

}  // namespace reprise
