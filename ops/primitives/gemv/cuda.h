#pragma once

#include "ops/codegen/kernel_writer.h"

namespace reprise {

/// Whether B, with any scales and zeros, may be read before the PDL wait.
bool has_constant_weights(const Problem& problem);

/// What chunk.cuh needs, for a Gemv whose rows have this dtype.
void write_weight_chunks(KernelWriter& writer, const Problem& problem, DType dtype);

/// For a Gemv with packed weights and many rows, which the GEMM kernels take.
std::vector<Candidate> packed_gemm_candidates(const Problem& problem);

}  // namespace reprise
