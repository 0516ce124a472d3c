#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& /*attributes*/, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  return {{DType::kBool, inputs[1]->shape}};
}

bool accepts(const Op& /*op*/, size_t /*slot*/, const Operand& x) { return x.is_dense(); }

}  // namespace

Schema suppress_schema() { return {"suppress", infer, accepts}; }

}  // namespace reprise
