#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& /*attributes*/, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  require(is_float(inputs[0]->dtype), Status::kInvalidModel, "softmax is not defined for {}",
          inputs[0]->dtype);
  return {inputs[0]->type()};
}

}  // namespace

Schema softmax_schema() { return {"softmax", infer}; }

}  // namespace reprise
