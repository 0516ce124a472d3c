// Quantised GEMMs and convolutions are float64 in the op list, where their sums are exact. The CPU
// device gets the same sums from int16 operands, whose weights take a quarter of the memory.
#pragma once

#include "ops/primitives/cpu.h"

namespace reprise {

/// Whether it is a float64 GEMM or dense convolution of whole numbers up to kMaxInt16Operand.
bool multiplies_small_integers(const Op& op);

/// The program with int16 weights in those of these steps whose weights are constant. It is null if
/// there are none.
std::shared_ptr<const Program> with_int16_weights(const Program& program,
                                                  std::span<const size_t> steps,
                                                  ConstantPool& pool);

/// Whether the call is such a step.
inline bool has_int16_weights(const CpuCall& call) {
  return call.inputs[0].dtype == DType::kFloat64 && call.inputs[1].dtype == DType::kInt16;
}

}  // namespace reprise
