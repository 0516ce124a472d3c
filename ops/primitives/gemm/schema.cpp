#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& gemm = std::get<Gemm>(attributes);
  const Value& a = *inputs[0];
  const Value& b = *inputs[1];
  require(weights_dtype(a.dtype) == b.dtype && a.dtype != DType::kBool, Status::kInvalidModel,
          "{} and {} have no matrix product", a.dtype, b.dtype);
  const bool same_batch = b.rank() == 2 || guards.equal(Shape(a.shape.begin(), a.shape.end() - 2),
                                                        Shape(b.shape.begin(), b.shape.end() - 2));
  require(same_batch && guards.equal(a.dim(-1), b.dim(-1)), Status::kBadRequest,
          "{} cannot be multiplied by the transpose of {}", hints(a.shape), hints(b.shape));
  Shape shape = a.shape;
  shape.back() = gemm.epilogue.is_gated() ? floor_div(b.dim(-2), 2) : b.dim(-2);
  check_formula(gemm.epilogue, inputs, shape, guards);
  return with_last_result({{gemm.epilogue.dtype(), shape}}, attributes);
}

bool steps_forward(const Operand& x, int begin, int end) {
  const std::optional<Size> stride = x.merged_stride(begin, end);
  return stride &&
         (stride->hint() > 0 || product(std::span(x.shape).subspan(begin, end - begin)) == 1);
}

// Weights, and the rows that meet them, are contiguous along K: that is their one layout on a
// device. Other matrices may be contiguous either way, as BLAS allows.
bool accepts(const Op& op, size_t slot, const Operand& x) {
  if (slot == 2 && op.as<Gemm>()->block > 0) return x.is_dense() && x.offset.is_multiple_of(2);
  if (slot >= 2) return true;
  const int rank = x.rank();
  const Value& b = *op.inputs[1];
  if (is_quantised(x.dtype) && !x.is_aligned_along(-1, kQuantisedKMultiple)) return false;
  if (b.rank() == 2 && (slot == 0 || b.is_constant))
    return x.is_contiguous_along(-1) && steps_forward(x, 0, rank - 1);
  const std::optional<Size> batch = x.merged_stride(0, rank - 2);
  return batch && batch->hint() >= 0 && (x.is_contiguous_along(-1) || x.is_contiguous_along(-2)) &&
         steps_forward(x, rank - 2, rank - 1) && steps_forward(x, rank - 1, rank);
}

bool stores(const Op& op, const Operand& x) {
  const DType dtype = op.inputs[0]->dtype;
  return (is_float(dtype) || is_quantised(dtype)) && is_aligned_block(x);
}

}  // namespace

Schema gemm_schema() { return {"gemm", infer, accepts, stores}; }

}  // namespace reprise
