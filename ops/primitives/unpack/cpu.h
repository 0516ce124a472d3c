#pragma once

#include "ops/primitives/cpu.h"

namespace reprise {

/// One row of the weights, not yet rounded. `operands` are the codes, the scales and any zeros.
void unpack_row(const Unpack& unpack, std::span<const Strided> operands, int64_t row, float* out);

}  // namespace reprise
