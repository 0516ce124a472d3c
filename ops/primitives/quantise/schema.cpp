#include "ops/primitives/cpu.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  const DType codes = std::get<Quantise>(attributes).codes;
  const Value& x = *inputs[0];
  require(arithmetic_dtype(x.dtype) == DType::kFloat32 && x.rank() > 0 &&
              (codes == DType::kUInt8 || codes == DType::kFloat8E4M3FN),
          Status::kUnsupported, "{} cannot be quantised to {}", x, codes);
  Shape by_row = x.shape;
  by_row.back() = 1;
  std::vector<Type> results{{codes, x.shape}, {DType::kFloat32, by_row}};
  if (codes == DType::kUInt8) results.push_back({codes, by_row});
  return results;
}

}  // namespace

Schema quantise_schema() { return {"quantise", infer}; }

}  // namespace reprise
