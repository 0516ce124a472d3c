// Launches of the multistage GEMM kernel, for GEMMs and convolutions alike.
#pragma once

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/gemm/device/window.h"

namespace reprise {

/// An operand as a batch of matrices. A convolution's batch is its groups, and A's rows its pixels.
struct Matrices {
  Size batch, rows, k;
  Size batch_stride, row_stride, k_stride;
};

struct MultistageOperands {
  Matrices a, b;
  std::optional<Window> window;  // of a convolution
};

/// Without tensor cores, a library is faster for a large problem, even with a map for its epilogue.
/// It also splits a long K among blocks.
bool favours_library(const Problem& problem, const MultistageOperands& x);

/// For quantised or float32 operands. The latter take FMA instructions unless the step splits.
/// `operands_of` is called again for each launch that is built.
std::vector<Candidate> multistage_candidates(const Problem& problem,
                                             MultistageOperands (*operands_of)(const Problem&));

}  // namespace reprise
