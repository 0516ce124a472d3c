// Converters write some nodes otherwise than their opset has them, and yet with one clear meaning.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace onnx {
class NodeProto;
}

namespace reprise {

/// The version that the model imports of each domain.
using Opsets = std::map<std::string, int64_t>;

/// Rewrites the node in the form that the importers read, and gives that form's opset. The domain
/// is spelt as in `imported`. Fails if the node's meaning depends on an import that is missing.
int64_t respell(onnx::NodeProto& node, const Opsets& imported);

}  // namespace reprise
