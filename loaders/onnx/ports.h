// Between the values of a model's ports and the flat tensors that forms.h describes.
#pragma once

#include "loaders/onnx/forms.h"
#include "loaders/onnx/import.h"

namespace reprise {

struct RequestInputs {
  std::vector<std::pair<std::string, Binding>> named;
  Value* random_state = nullptr;
};

/// Without forms, each of the model's inputs is a tensor, and there are no others.
RequestInputs add_inputs(Builder& b, const OnnxModel& model, const std::vector<Dims>& shapes,
                         const PortForms* forms);

/// Gives the tensors, and sets `forms`.
std::vector<Value*> flatten(Builder& b, const std::vector<Binding>& outputs, Forms& forms);

}  // namespace reprise
