// Compiled once for each instruction set, with Eigen's namespace renamed so that the copies do not
// meet in the linker.
#ifndef RP_INSTRUCTION_SET
#define RP_INSTRUCTION_SET baseline
#endif
#define RP_PASTE(name, suffix) name##_##suffix
#define RP_SUFFIXED(name, suffix) RP_PASTE(name, suffix)
#define Eigen RP_SUFFIXED(eigen, RP_INSTRUCTION_SET)

#include <Eigen/Core>

#include "ops/primitives/gemm/product.h"

namespace reprise {
namespace {

template <int kOrder>
using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
template <int kOrder>
using Operand = Eigen::Map<const Floats<kOrder>, 0, Eigen::OuterStride<>>;

template <class Visitor>
void visit_order(const Matrix<float>& m, int64_t rows, int64_t depth, const Visitor& visitor) {
  if (m.depth_stride == 1 || depth == 1) {
    visitor(Operand<Eigen::RowMajor>(m.data, rows, depth,
                                     Eigen::OuterStride<>(rows == 1 ? depth : m.row_stride)));
  } else {
    visitor(Operand<Eigen::ColMajor>(m.data, rows, depth, Eigen::OuterStride<>(m.depth_stride)));
  }
}

}  // namespace

void RP_SUFFIXED(multiply, RP_INSTRUCTION_SET)(const Product<float>& product) {
  Eigen::Map<Floats<Eigen::RowMajor>, 0, Eigen::OuterStride<>> out(
      product.out, product.rows, product.columns, Eigen::OuterStride<>(product.out_stride));
  visit_order(product.a, product.rows, product.depth, [&](const auto& a) {
    visit_order(product.b, product.columns, product.depth,
                [&](const auto& b) { out.noalias() = a * b.transpose(); });
  });
}

}  // namespace reprise
