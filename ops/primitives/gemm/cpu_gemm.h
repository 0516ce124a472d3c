// GEMM on one CPU thread.
#pragma once

#include <cstdint>
#include <type_traits>

namespace reprise {

/// Element (i, k) is data[i * row_stride + k * k_stride].
template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, k_stride;
};

/// The greatest magnitude of an int16 operand.
constexpr int kMaxInt16Operand = 511;

/// Sums of int16 products are exact, and are given as float64, as the op list has them.
template <class T>
using GemmResult = std::conditional_t<std::is_same_v<T, int16_t>, double, T>;

/// out[i * out_stride + j] = Σ a(i, k) b(j, k). Only floats may have a k_stride other than 1.
template <class T>
struct CpuGemm {
  Matrix<T> a, b;
  GemmResult<T>* out;
  int64_t out_stride, m, n, k;
};

/// For float, double, int16_t, int64_t and uint64_t.
template <class T>
void multiply(const CpuGemm<T>& gemm);

// cpu_eigen.cpp, compiled once for each instruction set.
void multiply_baseline(const CpuGemm<float>& gemm);
void multiply_avx2(const CpuGemm<float>& gemm);
void multiply_avx512(const CpuGemm<float>& gemm);

}  // namespace reprise
