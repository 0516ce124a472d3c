// The compiler may reorder this file's sums, which lets it vectorise them along K.
#include "ops/primitives/gemm/cpu_gemm.h"

#include <algorithm>

#include "ops/primitives/vectorised.h"

namespace reprise {
namespace {

/// Integers wrap, which C++ promises only for unsigned ones.
template <class T>
using Accumulator = std::conditional_t<std::is_same_v<T, int16_t>, int32_t,
                                       std::conditional_t<std::is_integral_v<T>, uint64_t, T>>;

constexpr int64_t kBlockK = 8192;
static_assert(kBlockK * kMaxInt16Operand * kMaxInt16Operand <= INT32_MAX);

/// The tile of the result that starts at (i, j), over one block of K.
template <int kM, int kN, class T>
void multiply_tile(const CpuGemm<T>& gemm, int64_t i, int64_t j, int64_t first_k) {
  const T* a = gemm.a.data + i * gemm.a.row_stride + first_k;
  const T* b = gemm.b.data + j * gemm.b.row_stride + first_k;
  const int64_t count = std::min(kBlockK, gemm.k - first_k);
  Accumulator<T> sums[kM][kN] = {};
  for (int64_t k = 0; k < count; ++k) {
    for (int m = 0; m < kM; ++m) {
      for (int n = 0; n < kN; ++n) {
        sums[m][n] += static_cast<Accumulator<T>>(a[m * gemm.a.row_stride + k]) *
                      static_cast<Accumulator<T>>(b[n * gemm.b.row_stride + k]);
      }
    }
  }
  for (int m = 0; m < kM; ++m) {
    for (int n = 0; n < kN; ++n) {
      GemmResult<T>& out = gemm.out[(i + m) * gemm.out_stride + j + n];
      out = (first_k == 0 ? 0 : out) + sums[m][n];
    }
  }
}

template <int kM, int kN, class T>
void multiply_rows(const CpuGemm<T>& gemm, int64_t i, int64_t j, int64_t end, int64_t first_k) {
  for (; j + kN <= end; j += kN) multiply_tile<kM, kN>(gemm, i, j, first_k);
  for (; j < end; ++j) multiply_tile<kM, 1>(gemm, i, j, first_k);
}

/// Dot products of rows, read in place. Eigen packs both operands first, which a skinny GEMM does
/// not repay, and it has no int16 products with wider sums.
template <class T>
RP_VECTORISED("arch=x86-64-v4")
void multiply_in_place(const CpuGemm<T>& gemm) {
  constexpr int64_t kBlockElements = (128 << 10) / sizeof(T);  // of B, to stay in the L2 cache
  const int64_t block_n = (kBlockElements / std::min(gemm.k, kBlockK) / 4 + 1) * 4;
  for (int64_t k = 0; k < gemm.k; k += kBlockK) {
    for (int64_t j = 0; j < gemm.n; j += block_n) {
      const int64_t end = std::min(j + block_n, gemm.n);
      int64_t i = 0;
      for (; i + 4 <= gemm.m; i += 4) multiply_rows<4, 2>(gemm, i, j, end, k);
      for (; i < gemm.m; ++i) multiply_rows<1, 4>(gemm, i, j, end, k);
    }
  }
}

auto fastest_eigen_gemm() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    return multiply_avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return multiply_avx2;
#endif
  return multiply_baseline;
}

bool is_skinny(const CpuGemm<float>& gemm) {
  return gemm.a.k_stride == 1 && gemm.b.k_stride == 1 && gemm.k >= 4 * std::min(gemm.m, gemm.n) &&
         gemm.k >= 64 && std::min(gemm.m, gemm.n) <= 64;
}

}  // namespace

template <class T>
void multiply(const CpuGemm<T>& gemm) {
  if constexpr (std::is_same_v<T, float>) {
    static const auto through_eigen = fastest_eigen_gemm();
    if (!is_skinny(gemm)) return through_eigen(gemm);
  }
  multiply_in_place(gemm);
}

template void multiply(const CpuGemm<float>&);
template void multiply(const CpuGemm<double>&);
template void multiply(const CpuGemm<int16_t>&);
template void multiply(const CpuGemm<int64_t>&);
template void multiply(const CpuGemm<uint64_t>&);

}  // namespace reprise
