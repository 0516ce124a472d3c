#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  Shape shape = inputs[0]->shape;
  shape.back() = std::get<Sort>(attributes).count;
  return {{DType::kInt64, shape}};
}

}  // namespace

Schema sort_schema() { return {"sort", infer}; }

}  // namespace reprise
