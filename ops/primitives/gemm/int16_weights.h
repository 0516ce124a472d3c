// The CPU device multiplies 8-bit integers as int16. So it does those that are float64 in the op
// list, because no GPU kernel takes their shapes in 8 bits.
#pragma once

#include "ops/primitives/cpu.h"

namespace reprise {

/// Whether it is a GEMM or dense convolution of whole numbers up to kMaxInt16Operand.
bool multiplies_small_integers(const Op& op);

/// The program with int16 weights in those of these steps whose weights are constant. It is null if
/// there are none.
std::shared_ptr<const Program> with_int16_weights(const Program& program,
                                                  std::span<const size_t> steps,
                                                  ConstantPool& pool);

/// Whether the call is such a step.
bool multiplies_in_int16(const CpuCall& call);

/// Has `compute` give its sums as float64, and leaves them in `out`.
void through_float64(const Strided& out, const std::function<void(const Strided&)>& compute);

}  // namespace reprise
