#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& guards) {
  const auto& norm = std::get<Norm>(attributes);
  require(is_float(norm.prologue.dtype()), Status::kInvalidModel, "a norm is not defined for {}",
          norm.prologue.dtype());
  check_formula(norm.prologue, inputs, norm.shape, guards);
  check_formula(norm.epilogue, inputs, norm.shape, guards);
  std::vector<Type> results{{norm.epilogue.dtype(), norm.shape}};
  if (norm.keeps_input) results.push_back({norm.prologue.dtype(), norm.shape});
  return with_last_result(results, attributes);
}

}  // namespace

Schema norm_schema() { return {"norm", infer}; }

}  // namespace reprise
