#include "ops/primitives/cpu.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& /*attributes*/, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  const Value& q = *inputs[DeltaRule::kQueries];
  const Value& state = *inputs[DeltaRule::kState];
  for (const Value* input : inputs) {
    require(arithmetic_dtype(input->dtype) == DType::kFloat32, Status::kUnsupported,
            "linear attention cannot compute in {}", input->dtype);
  }
  require(is_static(Shape{q.dim(1), state.dim(1), state.dim(2), state.dim(3)}), Status::kInternal,
          "the heads of {} and {} are not fixed", q, state);
  return {{DType::kFloat32, {q.dim(0), q.dim(2), q.dim(1), state.dim(3)}},
          {DType::kFloat32, state.shape}};
}

}  // namespace

Schema delta_rule_schema() { return {"delta_rule", infer}; }

}  // namespace reprise
