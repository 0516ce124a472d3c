#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& map = std::get<Map>(attributes);
  check_formula(map.formula, inputs, map.shape, guards);
  return {{map.formula.dtype(), map.shape}};
}

bool stores(const Op& /*op*/, const Operand& x) { return is_aligned_block(x); }

}  // namespace

Schema map_schema() { return {"map", infer, nullptr, stores}; }

}  // namespace reprise
