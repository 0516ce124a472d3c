#include "ops/primitives/cpu.h"

#include "ops/primitives/gemm/gated.h"
#include "ops/primitives/gemm/product.h"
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
void multiply_all(const Strided& a, const Strided& b, T* out) {
  constexpr int64_t kGrainProducts = 1 << 18;
  const size_t row_axis = a.shape.size() - 2;
  const int64_t rows = a.shape[row_axis];
  const int64_t columns = b.shape[row_axis];
  const int64_t depth = a.columns();
  const int64_t batch = a.rows() / rows;
  // Each piece packs the whole of the operand that is not cut, so cut the longer side.
  const int64_t cuts = ceil_div(thread_count(), batch);
  const int64_t piece_rows = rows > columns ? round_up(ceil_div(rows, cuts), 16) : rows;
  const int64_t piece_columns = rows > columns ? columns : round_up(ceil_div(columns, cuts), 48);
  const int64_t pieces = ceil_div(rows, piece_rows) * ceil_div(columns, piece_columns);
  parallel_for(batch * pieces, kGrainProducts / (piece_rows * piece_columns * depth),
               [&](int64_t begin, int64_t end) {
                 for (int64_t piece = begin; piece < end; ++piece) {
                   const int64_t matrix = piece / pieces;
                   const int64_t row = rows > columns ? piece % pieces * piece_rows : 0;
                   const int64_t column = rows > columns ? 0 : piece % pieces * piece_columns;
                   const auto part = [&](const Strided& x, int64_t first) {
                     return Matrix<T>{
                         x.as<T>() + x.offset_of(matrix, row_axis) + first * x.strides[row_axis],
                         x.strides[row_axis], x.strides.back()};
                   };
                   multiply<T>({part(a, row), part(b, column),
                                out + (matrix * rows + row) * columns + column, columns,
                                std::min(piece_rows, rows - row),
                                std::min(piece_columns, columns - column), depth});
                 }
               });
}

}  // namespace

void gemm_cpu(const CpuCall& call) {
  const DType given = call.inputs[0].dtype;
  const DType dtype =
      is_float(given) || given == DType::kUInt64 ? arithmetic_dtype(given) : DType::kInt64;
  Tensor a_copy;
  Tensor b_copy;
  const Strided b = as_dtype(call.inputs[1], dtype, b_copy);
  const Strided a =
      as_dtype(b.shape.size() == 2 ? as_rows(call.inputs[0]) : call.inputs[0], dtype, a_copy);
  with_gemm_epilogue(call, call.as<Gemm>().epilogue, dtype, [&](const Strided& out) {
    visit_lane(dtype, [&]<class T>(T) { multiply_all(a, b, out.as<T>()); });
  });
}

}  // namespace reprise
