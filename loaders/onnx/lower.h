#pragma once

#include "loaders/onnx/model.h"
#include "ops/evaluator.h"

namespace reprise {

/// Fills `graph` with the model's op list for inputs of these shapes. Each dimension that the file
/// leaves open becomes a symbol, numbered by its place among all the inputs' dimensions.
void lower(const OnnxModel& model, const std::vector<Dims>& input_shapes,
           const Evaluator::InputReader& read_input, Graph& graph);

}  // namespace reprise
