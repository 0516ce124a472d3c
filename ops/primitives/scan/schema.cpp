#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

using Inputs = std::span<Value* const>;

std::vector<Type> infer_scan(const Attributes& /*attributes*/, Inputs inputs, Guards& /*guards*/) {
  require(inputs[0]->dtype != DType::kBool, Status::kInvalidModel,
          "booleans have no sum or product");
  return {inputs[0]->type()};
}

std::vector<Type> infer_compact(const Attributes& /*attributes*/, Inputs inputs,
                                Guards& /*guards*/) {
  const Value& mask = *inputs[0];
  require(mask.dtype == DType::kBool && mask.rank() == 1, Status::kInternal,
          "{} cannot be compacted", mask);
  return {{DType::kInt64, mask.shape}, {DType::kInt64, {}}};
}

}  // namespace

Schema scan_schema() { return {"scan", infer_scan}; }
Schema compact_schema() { return {"compact", infer_compact}; }

}  // namespace reprise
