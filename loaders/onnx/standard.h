// What the onnx package that the build found says of the standard domain's operators.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "loaders/onnx/model.h"

namespace onnx {
class FunctionProto;
}

namespace reprise {

struct StandardOperator {
  int64_t version;                  // the opset that last changed it
  const onnx::FunctionProto* body;  // null if it has none, or one that depends on the node
  std::vector<std::string_view> attributes;
  /// For each input, the initials of what it takes: bools, integers, floats, strings.
  std::vector<std::string> families;

  /// Fails with kInvalidModel if the input takes nothing of that family. Any width will do.
  void check_input(size_t index, DType dtype) const;
};

/// Null if the package does not know the opset, or the operator at that opset.
const StandardOperator* standard_operator(const std::string& op_type, int64_t opset);
/// 0 if the package does not know the operator.
int64_t first_standard_opset(const std::string& op_type);
/// For each attribute that only some versions of the operator have, the value with which those
/// versions do as the others do.
const std::map<std::string, Attribute>& standard_defaults(const std::string& op_type);

/// From scripts/embed_standard.py.
std::string_view serialised_standard();

}  // namespace reprise
