#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& [weights, formula] = std::get<GroupedGemm>(attributes);
  const Value& a = *inputs[GroupedGemm::kA];
  const Value& groups = *inputs[GroupedGemm::kGroups];
  require(is_half_width(a.dtype) || a.dtype == DType::kFloat32, Status::kUnsupported,
          "a grouped GEMM cannot compute in {}", a.dtype);
  Shape shape = groups.shape;
  shape.push_back(weights.at(2));
  require(is_static(weights) && formula.dtype() == a.dtype && !formula.contains(Fn::kInput) &&
              groups.dtype == DType::kInt64 && guards.equal(a.shape, shape),
          Status::kInternal, "a grouped GEMM of {} cannot take {} and {}", weights, a, groups);
  check_formula(formula, inputs, weights, guards);
  shape.back() = weights[1];
  return {{a.dtype, shape}};
}

bool accepts(const Op& /*op*/, size_t slot, const Operand& x) {
  return slot != GroupedGemm::kGroups || x.is_dense();
}

}  // namespace

Schema grouped_gemm_schema() { return {"grouped_gemm", infer, accepts}; }

}  // namespace reprise
