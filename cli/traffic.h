// `infer bench --traffic`: a stream of requests of changing shapes.
#pragma once

#include "cli/shapes.h"
#include "cli/timing.h"

namespace reprise::cli {

/// A request for each line of the file, which is a value for --shapes, or an .npz or .json file of
/// inputs beside it. `given` serves the inputs of each line of shapes.
std::vector<std::vector<Tensor>> read_traffic(const std::string& path, const Model& model,
                                              const GivenInputs& given);

/// Runs each once, in order. Only the runs are timed.
Timings time_traffic(const Model& model, const Runner& runner,
                     std::span<const std::vector<Tensor>> requests, rp_memory memory);

}  // namespace reprise::cli
