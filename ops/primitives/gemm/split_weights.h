// B's side of a split float32 GEMM: constant weights, split once. ops/device/split.h has the idea.
//
// Each row of B has a scale. If some k is small in all rows, that k has one too, by which the
// kernel multiplies A, so that a large input with small weights costs the others no accuracy.
//
// A K tile of a row is 32 hi and then 32 lo, each in the order in which split_a.cuh reads A.
#pragma once

#include "ops/codegen/kernel_writer.h"

namespace reprise {

/// Whether a float32 GEMM or convolution is worth splitting, and would stay as accurate. It reads
/// all the weights, once for each constant.
bool splits(const Problem& problem);

/// The step's weights, split, as rows of whole K tiles. A row's K is padded after each run of
/// `run`. It also writes kHasKScales, k_scales and column_roots.
Operand write_split_weights(KernelWriter& writer, const Problem& problem, int64_t run);

}  // namespace reprise
