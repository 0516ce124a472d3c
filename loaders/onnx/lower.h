#pragma once

#include "loaders/onnx/forms.h"
#include "loaders/onnx/model.h"
#include "ops/ir/evaluator.h"
#include "ops/ir/lowering_log.h"
#include "ops/ir/stages.h"

namespace reprise {

/// Fills `graph` with the model's op list for inputs of these shapes. Each dimension that the file
/// leaves open becomes a symbol, numbered by its place among all the inputs' dimensions.
///
/// Where a size depends on data, the list is that of the stage after `past`, and the result says
/// how that stage ends, unless it is the last. Without a past, such a model fails with
/// kUnsupported.
///
/// `forms` says what the inputs are, and the last stage adds what the outputs are. Without it, both
/// must be plain tensors and no node may draw random numbers.
std::optional<StageEnd> lower(const OnnxModel& model, const std::vector<Dims>& input_shapes,
                              const Evaluator::InputReader& read_input, Graph& graph,
                              const Stages::Past* past = nullptr, PortForms* forms = nullptr,
                              LoweringLog* log = nullptr);

/// The model's outputs, for inputs that the caller has made. Fails with kUnsupported where a size
/// depends on their values.
std::vector<Value*> lower_with_inputs(const OnnxModel& model, Builder& builder,
                                      const std::vector<Value*>& inputs);

}  // namespace reprise
