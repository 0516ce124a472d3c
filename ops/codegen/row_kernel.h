// The host side of kernels in which a team of threads takes each row.
#pragma once

#include "ops/codegen/kernel_writer.h"

namespace reprise {

/// A frame whose columns are the last axis.
Frame row_frame(const Shape& shape, DType dtype);
/// Declares kThreads, kTeam, rows, columns and out, and sizes the grid.
KernelLaunch finish_row_kernel(KernelWriter& writer, const Problem& problem, const Frame& frame,
                               int64_t team, std::string_view file, std::string_view kernel);

/// Candidates named "KERNEL/TEAM": the best guess, then the other team sizes that are worth trying.
std::vector<Candidate> row_candidates(const Problem& problem, const Frame& frame,
                                      const std::string& kernel,
                                      KernelLaunch (*make)(const Problem&, int64_t team));

}  // namespace reprise
