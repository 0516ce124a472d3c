// Matrix products on one CPU thread.
#pragma once

#include <cstdint>

namespace reprise {

/// Element (i, k) is data[i * row_stride + k * depth_stride].
template <class T>
struct Matrix {
  const T* data;
  int64_t row_stride, depth_stride;
};

/// out[i * out_stride + j] = Σ a(i, k) b(j, k)
template <class T>
struct Product {
  Matrix<T> a, b;
  T* out;
  int64_t out_stride, rows, columns, depth;
};

/// For float, double, int64_t and uint64_t.
template <class T>
void multiply(const Product<T>& product);

// product_eigen.cpp, compiled once for each instruction set.
void multiply_baseline(const Product<float>& product);
void multiply_avx2(const Product<float>& product);
void multiply_avx512(const Product<float>& product);

}  // namespace reprise
