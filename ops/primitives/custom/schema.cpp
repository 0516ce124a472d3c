#include "ops/primitives/custom/operator.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> /*inputs*/,
                        Guards& /*guards*/) {
  return std::get<Custom>(attributes).node->results;
}

// Dense, and aligned well enough for a tensor map.
bool accepts(const Op& /*op*/, size_t /*slot*/, const Operand& x) {
  return product(x.shape) == 0 ||
         (x.is_dense() && (x.offset * size_of(x.dtype)).is_multiple_of(16));
}

}  // namespace

Schema custom_schema() { return {"custom", infer, accepts}; }

}  // namespace reprise
