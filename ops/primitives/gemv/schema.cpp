#include <utility>

#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& gemv = std::get<Gemv>(attributes);
  const Value& a = *inputs[0];
  const Type weights = gemv.packing
                           ? unpack_schema().infer(*gemv.packing, inputs.subspan(1), guards)[0]
                           : inputs[1]->type();
  const DType dtype = gemv.norm ? gemv.norm->epilogue.dtype() : a.dtype;
  require((is_static(a.shape) || (gemv.packing && !gemv.norm)) && is_static(weights.shape) &&
              weights.rank() == 2 &&
              (dtype == weights.dtype || (weights.dtype == DType::kFloat8E4M3FN &&
                                          weights.dim(1).is_multiple_of(kQuantisedKMultiple))) &&
              a.dim(-1) == weights.dim(1) &&
              Gemv::supports(dtype, a.dim(-1).hint(), gemv.packing.has_value()),
          Status::kUnsupported, "a GEMV cannot take {} and {}", a, weights);
  if (gemv.norm) norm_schema().infer(*gemv.norm, inputs, guards);
  Shape shape = a.shape;
  shape.back() = weights.dim(0).hint() / (gemv.epilogue.is_gated() ? 2 : 1);
  check_formula(gemv.epilogue, inputs, shape, guards);
  return {{gemv.epilogue.dtype(), shape}};
}

bool accepts(const Op& op, size_t slot, const Operand& x) {
  if (slot == 0 && op.as<Gemv>()->packing && !Gemv::has_few_rows(x.shape, true))
    return gemm_schema().accepts(op, slot, x);
  const bool is_weights = slot > 0 && std::cmp_less(slot, op.as<Gemv>()->operand_count());
  return !is_weights || (x.is_dense() && x.offset.is_multiple_of(16));
}

}  // namespace

Schema gemv_schema() { return {"gemv", infer, accepts}; }

}  // namespace reprise
