#include "ops/primitives/cpu.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

std::vector<Type> infer(const Attributes& attributes, std::span<Value* const> inputs,
                        Guards& /*guards*/) {
  const auto& unpack = std::get<Unpack>(attributes);
  const Value& codes = *inputs[0];
  const Value& scales = *inputs[1];
  require(
      (unpack.bits == 4 || unpack.bits == 8) && codes.dtype == DType::kUInt8 && codes.rank() == 2 &&
          is_static(codes.shape) && codes.dim(1).is_multiple_of(Unpack::kPieceBytes),
      Status::kUnsupported, "{} does not hold whole pieces of {}-bit codes", codes, unpack.bits);
  const Shape factors{codes.dim(0), Unpack::factors_for(codes.dim(1).hint())};
  for (const Value* factor : inputs.subspan(1, unpack.has_zeros ? 2 : 1)) {
    require(factor->shape == factors && factor->dtype == scales.dtype &&
                arithmetic_dtype(factor->dtype) == DType::kFloat32,
            Status::kUnsupported, "the scales or zeros {} do not suit the codes {}", *factor,
            codes);
  }
  return {{scales.dtype, {codes.dim(0), codes.dim(1).hint() * 8 / unpack.bits}}};
}

bool accepts(const Op& /*op*/, size_t /*slot*/, const Operand& x) {
  return x.is_dense() && x.offset.is_multiple_of(16);
}

}  // namespace

Schema unpack_schema() { return {"unpack", infer, accepts}; }

}  // namespace reprise
