// A wgmma instruction lists each accumulator register by name, which no template can spell.
#pragma once

#include <string>

#include "runtime/tensors/dtype.h"

namespace reprise {

/// Source of `void name(float (&d)[columns / 2], uint64_t a, uint64_t b, bool accumulate)`:
/// d (+)= A Bᵀ for 64 rows and a depth of 16, with both tiles in shared memory.
std::string wgmma_from_shared(std::string_view name, DType dtype, int64_t columns);
/// Source of `void name(float (&d)[columns / 2], const uint32_t (&a)[4], uint64_t b)`:
/// d += A B, with A in registers and B's tile holding a row for each step of depth.
std::string wgmma_from_registers(std::string_view name, DType dtype, int64_t columns);

}  // namespace reprise
