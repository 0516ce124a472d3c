// Paired epilogues where a kernel does not hold both columns: a plain product, and then a map.
#pragma once

#include "ops/codegen/launch.h"
#include "ops/primitives/cpu.h"

namespace reprise {

/// with_epilogue for a product. If the epilogue is paired, `compute` fills both halves.
void with_product_epilogue(const CpuCall& call, const Formula& epilogue, DType dtype,
                           const std::function<void(const Strided&)>& compute);

/// Makes a candidate for plain products serve a paired one.
Candidate paired_afterwards(Candidate plain);

}  // namespace reprise
