#include "loaders/onnx/external_files.h"

#include <onnx-ml.pb.h>

#include <array>

#include "loaders/onnx/limits.h"
#include "loaders/onnx/wire_message.h"

namespace reprise {
namespace {

enum class Message { kModel, kFunction, kGraph, kNode, kAttribute, kSparseTensor, kTensor };

struct Route {
  Message from;
  int field;
  Message to;
};

/// Every way to a tensor that the parser takes.
constexpr auto kRoutes = std::to_array<Route>({
    {Message::kModel, onnx::ModelProto::kGraphFieldNumber, Message::kGraph},
    {Message::kModel, onnx::ModelProto::kFunctionsFieldNumber, Message::kFunction},
    {Message::kFunction, onnx::FunctionProto::kNodeFieldNumber, Message::kNode},
    {Message::kFunction, onnx::FunctionProto::kAttributeProtoFieldNumber, Message::kAttribute},
    {Message::kGraph, onnx::GraphProto::kNodeFieldNumber, Message::kNode},
    {Message::kGraph, onnx::GraphProto::kInitializerFieldNumber, Message::kTensor},
    {Message::kGraph, onnx::GraphProto::kSparseInitializerFieldNumber, Message::kSparseTensor},
    {Message::kNode, onnx::NodeProto::kAttributeFieldNumber, Message::kAttribute},
    {Message::kAttribute, onnx::AttributeProto::kGFieldNumber, Message::kGraph},
    {Message::kAttribute, onnx::AttributeProto::kTFieldNumber, Message::kTensor},
    {Message::kAttribute, onnx::AttributeProto::kSparseTensorFieldNumber, Message::kSparseTensor},
    {Message::kSparseTensor, onnx::SparseTensorProto::kValuesFieldNumber, Message::kTensor},
    {Message::kSparseTensor, onnx::SparseTensorProto::kIndicesFieldNumber, Message::kTensor},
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
  std::vector<std::pair<Message, std::string_view>> unread{{Message::kModel, bytes}};
  while (!unread.empty()) {
    const auto [type, contents] = unread.back();
    unread.pop_back();
    if (type == Message::kTensor) {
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
