// Models made from a model, to look inside it. Each keeps the numbers of the original's nodes.
#pragma once

#include <set>

#include "loaders/onnx/model.h"

namespace reprise {

/// With float32 wherever the file has a 16-bit float.
OnnxModel in_float32(OnnxModel model);
Tensor in_float32(const Tensor& tensor);

/// The first `count` nodes. Its outputs are those of their results that the rest of the model
/// reads and that are among `tensors`.
OnnxModel first_nodes(OnnxModel model, size_t count, const std::set<std::string>& tensors);

/// With an output in front for each of these float32 values: its largest finite magnitude.
OnnxModel with_peaks(OnnxModel model, const std::vector<std::string>& values);

}  // namespace reprise
