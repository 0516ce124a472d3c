#include "loaders/onnx/standard.h"

#include <onnx-ml.pb.h>

namespace reprise {

std::optional<StandardOperator> standard_operator(const std::string& op_type, int64_t opset) {
  static const onnx::ModelProto standard = [] {
    onnx::ModelProto proto;
    proto.ParseFromString(std::string(serialised_standard()));
    return proto;
  }();
  if (standard.opset_import().empty() || opset > standard.opset_import(0).version())
    return std::nullopt;
  const onnx::FunctionProto* latest = nullptr;
  for (const onnx::FunctionProto& function : standard.functions()) {
    if (function.name() == op_type && function.opset_import(0).version() <= opset)
      latest = &function;
  }
  if (latest == nullptr) return std::nullopt;
  return StandardOperator{std::stoll(latest->overload()),
                          latest->node().empty() ? nullptr : latest,
                          {latest->attribute().begin(), latest->attribute().end()}};
}

}  // namespace reprise
