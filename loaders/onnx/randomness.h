#pragma once

#include "loaders/onnx/model.h"

namespace reprise {

/// Whether any node, a subgraph's too, may draw random numbers.
bool draws_random_numbers(const OnnxModel& model);

}  // namespace reprise
