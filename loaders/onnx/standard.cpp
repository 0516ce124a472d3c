#include "loaders/onnx/standard.h"

#include <onnx-ml.pb.h>

#include <unordered_map>

#include "runtime/error.h"

namespace reprise {
namespace {

struct Standard {
  Standard() {
    proto.ParseFromString(std::string(serialised_standard()));
    for (const onnx::FunctionProto& function : proto.functions())
      versions[function.name()].push_back(&function);
  }

  onnx::ModelProto proto;
  std::unordered_map<std::string, std::vector<const onnx::FunctionProto*>> versions;
};

std::string_view family_of(DType dtype) {
  if (dtype == DType::kBool) return "bools";
  if (dtype == DType::kString) return "strings";
  return is_float(dtype) ? "floats" : "integers";
}

}  // namespace

void StandardOperator::check_input(size_t index, DType dtype) const {
  if (families.empty()) return;
  const std::string& initials = families[std::min(index, families.size() - 1)];  // it may repeat
  if (initials.find(family_of(dtype)[0]) != std::string::npos) return;
  std::vector<std::string_view> taken;
  for (const DType each : {DType::kBool, DType::kInt64, DType::kFloat32, DType::kString}) {
    if (initials.find(family_of(each)[0]) != std::string::npos) taken.push_back(family_of(each));
  }
  fail(Status::kInvalidModel, "input {} must hold {}, not {}", index, join(taken, " or "), dtype);
}

std::optional<StandardOperator> standard_operator(const std::string& op_type, int64_t opset) {
  static const Standard standard;
  const auto versions = standard.versions.find(op_type);
  if (versions == standard.versions.end() || opset > standard.proto.opset_import(0).version())
    return std::nullopt;
  const onnx::FunctionProto* latest = nullptr;
  for (const onnx::FunctionProto* function : versions->second) {
    if (function->opset_import(0).version() <= opset) latest = function;
  }
  if (latest == nullptr) return std::nullopt;
  return StandardOperator{std::stoll(latest->overload()),
                          latest->node().empty() ? nullptr : latest,
                          {latest->attribute().begin(), latest->attribute().end()},
                          split(latest->doc_string(), ' ')};
}

}  // namespace reprise
