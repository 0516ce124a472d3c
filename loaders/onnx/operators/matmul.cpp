// MatMul and Gemm.
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Results gemm(Import& in) {
  const auto matrix = [&](size_t index, std::string_view flag) {
    Value* x = in.input(index);
    expect(x->rank() == 2, "input {} has rank {}, but must be a matrix", index, x->rank());
    return in.flag(flag) ? in.b.transpose(x, {1, 0}) : x;
  };
  Value* result = in.b.matmul(matrix(0, "transA"), matrix(1, "transB"));
  const double alpha = in.real("alpha", 1);
  const double beta = in.real("beta", 1);
  const DType dtype =
      is_float(result->dtype) || (alpha == 1 && beta == 1) ? result->dtype : DType::kFloat64;
  Expr y = cast(result, dtype) * alpha;
  if (in.optional_input(2) != nullptr && beta != 0) y = y + cast(in[2], dtype) * beta;
  return in.b.map(result->shape, cast(y, result->dtype));
}

}  // namespace

OperatorTable matmul_operators() {
  return {
      {"Gemm", 1, 2, 3, gemm},
      {"MatMul", 1, 2, 2,
       [](Import& in) -> Results { return in.b.matmul(in.input(0), in.input(1)); }},
  };
}

}  // namespace reprise
