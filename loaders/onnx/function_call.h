#pragma once

#include <string>
#include <vector>

#include "loaders/onnx/limits.h"

namespace onnx {
class FunctionProto;
class NodeProto;
}  // namespace onnx

namespace reprise {

/// The nodes that a call of a model-local function stands for, with the call's values and
/// attributes filled in. The function's own values get `prefix` in front of their names.
std::vector<onnx::NodeProto> expand_call(const onnx::FunctionProto& function,
                                         const onnx::NodeProto& call, const std::string& prefix,
                                         PassedBytes& passed);

}  // namespace reprise
