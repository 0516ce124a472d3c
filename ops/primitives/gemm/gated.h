// Gated epilogues, such as SwiGLU, where a kernel does not hold both columns: a plain GEMM, and
// then a map.
#pragma once

#include "ops/codegen/launch.h"
#include "ops/primitives/cpu.h"

namespace reprise {

/// with_epilogue for a GEMM. If the epilogue is gated, `compute` fills both halves.
void with_gemm_epilogue(const CpuCall& call, const Formula& epilogue, DType dtype,
                        const std::function<void(const Strided&)>& compute);

/// Makes a candidate for plain GEMMs serve a gated one.
Candidate gated_afterwards(Candidate plain);

}  // namespace reprise
