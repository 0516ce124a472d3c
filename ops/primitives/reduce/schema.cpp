#include "ops/primitives/cpu.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  const Reduce::Kind kind = std::get<Reduce>(attributes).kind;
  const Value& x = *inputs[0];
  require(x.dtype != DType::kBool || kind >= Reduce::Kind::kMin, Status::kInvalidModel,
          "booleans have no sum or product");
  const Shape shape(x.shape.begin(), x.shape.end() - 1);
  if (kind == Folding::kMoments) return std::vector(2, Type{arithmetic_dtype(x.dtype), shape});
  return {{kind >= Reduce::Kind::kArgMin ? DType::kInt64 : x.dtype, shape}};
}

}  // namespace

Schema reduce_schema() { return {"reduce", infer}; }

}  // namespace reprise
