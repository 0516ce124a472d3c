#include "loaders/onnx/external_files.h"

#include <onnx-ml.pb.h>

#include <array>

#include "loaders/onnx/limits.h"
#include "loaders/onnx/wire_message.h"

namespace reprise {
namespace {

enum class Type { kModel, kFunction, kGraph, kNode, kAttribute, kSparseTensor, kTensor };

struct Route {
  Type from;
  int field;
  Type to;
};

/// Every way to a tensor that the parser takes.
constexpr auto kRoutes = std::to_array<Route>({
    {Type::kModel, onnx::ModelProto::kGraphFieldNumber, Type::kGraph},
    {Type::kModel, onnx::ModelProto::kFunctionsFieldNumber, Type::kFunction},
    {Type::kFunction, onnx::FunctionProto::kNodeFieldNumber, Type::kNode},
    {Type::kFunction, onnx::FunctionProto::kAttributeProtoFieldNumber, Type::kAttribute},
    {Type::kGraph, onnx::GraphProto::kNodeFieldNumber, Type::kNode},
    {Type::kGraph, onnx::GraphProto::kInitializerFieldNumber, Type::kTensor},
    {Type::kGraph, onnx::GraphProto::kSparseInitializerFieldNumber, Type::kSparseTensor},
    {Type::kNode, onnx::NodeProto::kAttributeFieldNumber, Type::kAttribute},
    {Type::kAttribute, onnx::AttributeProto::kGFieldNumber, Type::kGraph},
    {Type::kAttribute, onnx::AttributeProto::kTFieldNumber, Type::kTensor},
    {Type::kAttribute, onnx::AttributeProto::kSparseTensorFieldNumber, Type::kSparseTensor},
    {Type::kSparseTensor, onnx::SparseTensorProto::kValuesFieldNumber, Type::kTensor},
    {Type::kSparseTensor, onnx::SparseTensorProto::kIndicesFieldNumber, Type::kTensor},
});

}  // namespace

std::set<std::string> external_files_of_tensor(std::string_view bytes) {
  using Entry = onnx::StringStringEntryProto;
  WireMessage tensor(bytes);
  const std::vector<int64_t>& place = tensor.integers[onnx::TensorProto::kDataLocationFieldNumber];
  std::set<std::string> files;
  if (place.empty() || place.back() != onnx::TensorProto::EXTERNAL) return files;
  for (const std::string_view part : tensor.parts[onnx::TensorProto::kExternalDataFieldNumber]) {
    if (const WireMessage entry(part); entry.string(Entry::kKeyFieldNumber) == "location")
      files.emplace(entry.string(Entry::kValueFieldNumber));
  }
  return files;
}

std::set<std::string> external_files_of_model(std::string_view bytes) {
  check_size_of_file(bytes);
  std::set<std::string> files;
  std::vector<std::pair<Type, std::string_view>> unread{{Type::kModel, bytes}};
  while (!unread.empty()) {
    const auto [type, contents] = unread.back();
    unread.pop_back();
    if (type == Type::kTensor) {
      files.merge(external_files_of_tensor(contents));
      continue;
    }
    WireMessage message(contents);
    for (const Route& route : kRoutes) {
      if (route.from != type) continue;
      for (const std::string_view part : message.parts[route.field])
        unread.emplace_back(route.to, part);
    }
  }
  return files;
}

}  // namespace reprise
