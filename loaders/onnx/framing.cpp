#include "loaders/onnx/framing.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx-ml.pb.h>

#include <algorithm>
#include <array>
#include <climits>
#include <optional>

namespace reprise {
namespace {

using Wire = google::protobuf::internal::WireFormatLite;

struct Nesting {
  Framed::Kind outer;
  int field;
  Framed::Kind inner;
};

constexpr auto kNestings = std::to_array<Nesting>({
    {Framed::kGraph, onnx::GraphProto::kNodeFieldNumber, Framed::kNode},
    {Framed::kNode, onnx::NodeProto::kAttributeFieldNumber, Framed::kAttribute},
    {Framed::kGraph, onnx::GraphProto::kInitializerFieldNumber, Framed::kTensor},
    {Framed::kGraph, onnx::GraphProto::kSparseInitializerFieldNumber, Framed::kSparse},
    {Framed::kGraph, onnx::GraphProto::kInputFieldNumber, Framed::kValue},
    {Framed::kGraph, onnx::GraphProto::kOutputFieldNumber, Framed::kValue},
    {Framed::kGraph, onnx::GraphProto::kValueInfoFieldNumber, Framed::kValue},
    {Framed::kAttribute, onnx::AttributeProto::kGFieldNumber, Framed::kGraph},
    {Framed::kAttribute, onnx::AttributeProto::kGraphsFieldNumber, Framed::kGraph},
    {Framed::kAttribute, onnx::AttributeProto::kTFieldNumber, Framed::kTensor},
    {Framed::kAttribute, onnx::AttributeProto::kTensorsFieldNumber, Framed::kTensor},
    {Framed::kAttribute, onnx::AttributeProto::kSparseTensorFieldNumber, Framed::kSparse},
    {Framed::kSparse, onnx::SparseTensorProto::kValuesFieldNumber, Framed::kTensor},
    {Framed::kSparse, onnx::SparseTensorProto::kIndicesFieldNumber, Framed::kTensor},
    {Framed::kModel, onnx::ModelProto::kGraphFieldNumber, Framed::kGraph},
    {Framed::kModel, onnx::ModelProto::kFunctionsFieldNumber, Framed::kFunction},
    {Framed::kModel, onnx::ModelProto::kTrainingInfoFieldNumber, Framed::kTraining},
    {Framed::kTraining, onnx::TrainingInfoProto::kInitializationFieldNumber, Framed::kGraph},
    {Framed::kTraining, onnx::TrainingInfoProto::kAlgorithmFieldNumber, Framed::kGraph},
    {Framed::kFunction, onnx::FunctionProto::kNodeFieldNumber, Framed::kNode},
    {Framed::kFunction, onnx::FunctionProto::kAttributeProtoFieldNumber, Framed::kAttribute},
});

std::optional<Framed::Kind> kind_in(Framed::Kind outer, uint32_t tag) {
  if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) return std::nullopt;
  for (const Nesting& nesting : kNestings) {
    if (nesting.outer == outer && nesting.field == Wire::GetTagFieldNumber(tag))
      return nesting.inner;
  }
  return std::nullopt;
}

/// Returns false at damage.
bool walk(const Framed& outer, const std::function<void(const Framed&)>& visit) {
  if (outer.kind == Framed::kTensor || outer.kind == Framed::kValue) return true;
  google::protobuf::io::CodedInputStream input(
      reinterpret_cast<const uint8_t*>(outer.bytes.data()),
      static_cast<int>(std::min<size_t>(outer.bytes.size(), INT_MAX)));
  for (uint32_t tag = 0; (tag = input.ReadTag()) != 0;) {
    const std::optional<Framed::Kind> kind = kind_in(outer.kind, tag);
    if (!kind) {
      if (!Wire::SkipField(&input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    const bool is_subgraph = outer.kind == Framed::kAttribute && kind == Framed::kGraph;
    const Framed inner{*kind, outer.bytes.substr(input.CurrentPosition(), length),
                       outer.depth + (is_subgraph ? 1 : 0)};
    visit(inner);
    if (!walk(inner, visit) || !input.Skip(length)) return false;
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

void walk_messages(std::string_view model, const std::function<void(const Framed&)>& visit) {
  walk({Framed::kModel, model, 0}, visit);
}

}  // namespace reprise
