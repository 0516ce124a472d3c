// Compiled once for each instruction set, with Eigen's namespace renamed so that the copies do not
// meet in the linker.
#ifndef RP_INSTRUCTION_SET
#define RP_INSTRUCTION_SET baseline
#endif
#define RP_PASTE(name, suffix) name##_##suffix
#define RP_SUFFIXED(name, suffix) RP_PASTE(name, suffix)
#define Eigen RP_SUFFIXED(eigen, RP_INSTRUCTION_SET)

#include <Eigen/Core>

#include "ops/primitives/gemm/cpu_gemm.h"

namespace reprise {
namespace {

template <int kOrder>
using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
template <int kOrder>
using Operand = Eigen::Map<const Floats<kOrder>, 0, Eigen::OuterStride<>>;

template <class Visitor>
void visit_order(const Matrix<float>& m, int64_t rows, int64_t k, const Visitor& visitor) {
  if (m.k_stride == 1 || k == 1) {
    visitor(Operand<Eigen::RowMajor>(m.data, rows, k,
                                     Eigen::OuterStride<>(rows == 1 ? k : m.row_stride)));
  } else {
    visitor(Operand<Eigen::ColMajor>(m.data, rows, k, Eigen::OuterStride<>(m.k_stride)));
  }
}

}  // namespace

void RP_SUFFIXED(multiply, RP_INSTRUCTION_SET)(const CpuGemm<float>& gemm) {
  Eigen::Map<Floats<Eigen::RowMajor>, 0, Eigen::OuterStride<>> out(
      gemm.out, gemm.m, gemm.n, Eigen::OuterStride<>(gemm.out_stride));
  visit_order(gemm.a, gemm.m, gemm.k, [&](const auto& a) {
    visit_order(gemm.b, gemm.n, gemm.k, [&](const auto& b) { out.noalias() = a * b.transpose(); });
  });
}

}  // namespace reprise
