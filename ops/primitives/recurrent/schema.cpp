#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  const Value& x = *inputs[Recurrent::kX];
  const Type& state = *inputs[Recurrent::kFirstH];
  const Cell cell = std::get<Recurrent>(attributes).cell;
  require(Recurrent::supports(cell, x.dtype, state.dim(2).hint()), Status::kInternal,
          "no recurrent kernel takes the state {}", *inputs[Recurrent::kFirstH]);
  std::vector<Type> results{{x.dtype, {x.dim(0), x.dim(1), state.dim(0), state.dim(2)}}, state};
  if (cell == Cell::kLstm) results.push_back(state);
  return results;
}

bool accepts(const Op& /*op*/, size_t slot, const Operand& x) {
  if (slot == Recurrent::kX) return x.is_contiguous_along(-1);
  return x.is_dense() && (slot != Recurrent::kWeights || x.offset.is_multiple_of(4));
}

}  // namespace

Schema recurrent_schema() { return {"recurrent", infer, accepts}; }

}  // namespace reprise
