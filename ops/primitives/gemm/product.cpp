#include "ops/primitives/gemm/product.h"

#include "ops/primitives/map/device/functions.h"

namespace reprise {
namespace {

auto fastest_float_product() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    return multiply_avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return multiply_avx2;
#endif
  return multiply_baseline;
}

}  // namespace

template <class T>
void multiply(const Product<T>& product) {
  const auto& [a, b, out, out_stride, rows, columns, depth] = product;
  if constexpr (kSame<T, float>) {
    static const auto fastest = fastest_float_product();
    fastest(product);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        T sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          sum = fn::add(sum, fn::mul(a.data[i * a.row_stride + k * a.depth_stride],
                                     b.data[j * b.row_stride + k * b.depth_stride]));
        }
        out[i * out_stride + j] = sum;
      }
    }
  }
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);
template void multiply(const Product<int64_t>&);
template void multiply(const Product<uint64_t>&);

}  // namespace reprise
