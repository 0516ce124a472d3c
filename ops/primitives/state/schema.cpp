#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  const auto& access = std::get<StateAccess>(attributes);
  const Size& rows = inputs[CachedAttention::kSequenceTable]->dim(0);
  const Type state{access.dtype, {rows, access.elements}};
  if (!access.stores) return {state};
  const Value& given = *inputs[StateAccess::kState];
  require(given.dtype == state.dtype && given.shape == state.shape, Status::kInternal,
          "{} cannot be stored as the state {}", given, state);
  return {{DType::kBool, {rows}}};
}

bool accepts(const Op& /*op*/, size_t slot, const Operand& x) {
  return slot != StateAccess::kState || (x.is_dense() && x.offset.is_multiple_of(16));
}

}  // namespace

Schema state_schema() { return {"state", infer, accepts}; }

}  // namespace reprise
