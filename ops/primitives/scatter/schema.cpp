#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& /*attributes*/, std::span<Value* const> inputs,
                        Guards& guards) {
  const Value& data = *inputs[0];
  const Value& targets = *inputs[1];
  const Value& updates = *inputs[2];
  const bool fits = data.rank() == 3 && targets.rank() == 2 && targets.dtype == DType::kInt64 &&
                    guards.equal(targets.dim(0), data.dim(0)) &&
                    guards.equal(updates.shape, {data.dim(0), targets.dim(1), data.dim(2)});
  require(fits, Status::kInternal, "{} cannot be scattered into {} by {}", updates, data, targets);
  return {data.type()};
}

}  // namespace

Schema scatter_schema() { return {"scatter", infer}; }

}  // namespace reprise
