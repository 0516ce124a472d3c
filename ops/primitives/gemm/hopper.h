// Launches of the Hopper GEMM kernels, for GEMMs and convolutions alike.
#pragma once

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/gemm/device/window.h"

namespace reprise {

/// How the kernels reach A. B is always the step's second input, with a row for each output column.
struct SourceOfA {
  TensorMap map;                 // all but its box
  int64_t channels;              // the K of one tap
  std::optional<Window> window;  // of a convolution
  /// If not 0, each run of this many columns reads its own line of the image: a group's channels.
  int64_t group_n = 0;
};

/// The elements of a row in a whole K tile.
int64_t block_k(const Problem& problem);

/// Declares kWindow.
void declare_window(KernelWriter& writer, const Window& window);

/// Whether TMA can fetch B and the result can be stored in vectors.
bool suits_hopper_gemm(const Problem& problem);
/// `source_of` is called again for each launch that is built.
std::vector<Candidate> hopper_gemm_candidates(const Problem& problem,
                                              SourceOfA (*source_of)(const Problem&));

}  // namespace reprise
