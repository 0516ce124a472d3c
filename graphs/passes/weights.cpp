#include "graphs/passes/weights.h"

namespace reprise {

bool has_weights(const Op& op) {
  const auto* gemm = op.as<Gemm>();
  return gemm != nullptr && !gemm->epilogue.is_gated() && gemm->block == 0 &&
         op.inputs[1]->rank() == 2 && op.inputs[1]->is_constant && !op.outputs[0]->is_constant;
}

bool suits_gemv(const Value& weights, bool packed) {
  constexpr int64_t kLeastWeights = 1 << 14;
  return weights.rank() == 2 && weights.is_constant &&
         Gemv::supports(weights.dtype, weights.dim(1).hint(), packed) &&
         product(weights.shape).hint() >= kLeastWeights;
}

std::string packing_of(const Value* weights) {
  return weights->from<Unpack>() != nullptr ? to_string(weights->op->attributes) : "";
}

Value* stack_weights(Builder& b, const std::vector<Value*>& parts) {
  const Op& first = *parts[0]->op;
  if (first.as<Unpack>() == nullptr) return b.concat(parts, 0);
  std::vector<Value*> operands;
  for (size_t slot = 0; slot < first.inputs.size(); ++slot) {
    std::vector<Value*> pieces;
    pieces.reserve(parts.size());
    for (const Value* part : parts) pieces.push_back(part->op->inputs[slot]);
    operands.push_back(b.concat(pieces, 0));
  }
  return b.add(first.attributes, operands)[0];
}

}  // namespace reprise
