#include "loaders/onnx/limits.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx-ml.pb.h>

#include <array>
#include <map>
#include <optional>

#include "runtime/support/error.h"

namespace reprise {
namespace {

using google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr Status kTooLarge = Status::kUnsupported;
constexpr int64_t kMostParts = 4 * kMostNodes;
constexpr int64_t kMostExpandedBytes = int64_t{1} << 30;

enum class Part { kModel, kTraining, kFunction, kGraph, kNode, kAttribute, kLeaf };

struct Nesting {
  Part outer;
  int field;
  Part inner;
};

constexpr auto kNestings = std::to_array<Nesting>({
    {Part::kGraph, onnx::GraphProto::kNodeFieldNumber, Part::kNode},
    {Part::kNode, onnx::NodeProto::kAttributeFieldNumber, Part::kAttribute},
    {Part::kGraph, onnx::GraphProto::kInitializerFieldNumber, Part::kLeaf},
    {Part::kGraph, onnx::GraphProto::kSparseInitializerFieldNumber, Part::kLeaf},
    {Part::kGraph, onnx::GraphProto::kInputFieldNumber, Part::kLeaf},
    {Part::kGraph, onnx::GraphProto::kOutputFieldNumber, Part::kLeaf},
    {Part::kGraph, onnx::GraphProto::kValueInfoFieldNumber, Part::kLeaf},
    {Part::kAttribute, onnx::AttributeProto::kGFieldNumber, Part::kGraph},
    {Part::kAttribute, onnx::AttributeProto::kGraphsFieldNumber, Part::kGraph},
    {Part::kAttribute, onnx::AttributeProto::kTensorsFieldNumber, Part::kLeaf},
    {Part::kModel, onnx::ModelProto::kGraphFieldNumber, Part::kGraph},
    {Part::kModel, onnx::ModelProto::kFunctionsFieldNumber, Part::kFunction},
    {Part::kModel, onnx::ModelProto::kTrainingInfoFieldNumber, Part::kTraining},
    {Part::kTraining, onnx::TrainingInfoProto::kInitializationFieldNumber, Part::kGraph},
    {Part::kTraining, onnx::TrainingInfoProto::kAlgorithmFieldNumber, Part::kGraph},
    {Part::kFunction, onnx::FunctionProto::kNodeFieldNumber, Part::kNode},
    {Part::kFunction, onnx::FunctionProto::kAttributeProtoFieldNumber, Part::kAttribute},
});

std::optional<Part> part_in(Part outer, uint32_t tag) {
  if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) return std::nullopt;
  for (const Nesting& nesting : kNestings) {
    if (nesting.outer == outer && nesting.field == Wire::GetTagFieldNumber(tag))
      return nesting.inner;
  }
  return std::nullopt;
}

class Framing {
 public:
  explicit Framing(std::string_view bytes)
      : input_(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size())) {}

  /// Returns false at damage, which is the parser's to report.
  bool count(Part part, int depth) {
    for (uint32_t tag = 0; (tag = input_.ReadTag()) != 0;) {
      const std::optional<Part> inner = part_in(part, tag);
      if (!(inner ? enter(*inner, depth + (part == Part::kAttribute && inner == Part::kGraph))
                  : Wire::SkipField(&input_, tag)))
        return false;
    }
    return input_.ConsumedEntireMessage();
  }

 private:
  bool enter(Part part, int depth) {
    require(depth <= kDeepestSubgraph, kTooLarge, "its subgraphs are nested more than {} deep",
            kDeepestSubgraph);
    require(part != Part::kNode || ++nodes_ <= kMostNodes, kTooLarge, "it has more than {} nodes",
            kMostNodes);
    require(++parts_ <= kMostParts, kTooLarge,
            "it has more than {} nodes, attributes, tensors and declarations", kMostParts);
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length)) return false;
    if (part == Part::kLeaf) return input_.Skip(length);
    const CodedInputStream::Limit outer = input_.PushLimit(length);
    const bool is_whole = count(part, depth);
    input_.PopLimit(outer);
    return is_whole;
  }

  CodedInputStream input_;
  int64_t nodes_ = 0, parts_ = 0;
};

class Calls {
 public:
  struct Expansion {
    int64_t nodes = 0, bytes = 0;
  };

  explicit Calls(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions())
      functions_[{function.domain(), function.name(), function.overload()}] = {&function};
  }

  /// `Body` is a graph or a function.
  template <class Body>
  Expansion expansion_of(const Body& body, int depth) {
    Expansion sum{body.node_size()};
    const auto add = [&](const Expansion& part) {
      require((sum.nodes += part.nodes) <= kMostNodes, kTooLarge,
              "its functions expand to more than {} nodes", kMostNodes);
      require((sum.bytes += part.bytes) <= kMostExpandedBytes, kTooLarge,
              "its functions expand to more than {} bytes", kMostExpandedBytes);
    };
    for (const onnx::NodeProto& node : body.node()) {
      const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (called != functions_.end()) add(expansion_of_call(called->second, depth + 1));
      for (const onnx::AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) add(expansion_of(attribute.g(), depth + 1));
      }
    }
    return sum;
  }

 private:
  struct Function {
    const onnx::FunctionProto* proto = nullptr;
    bool is_entered = false;
    std::optional<Expansion> expansion;
  };

  Expansion expansion_of_call(Function& function, int depth) {
    if (function.expansion) return *function.expansion;
    const std::string& name = function.proto->name();
    require(!function.is_entered, Status::kInvalidModel, "the function '{}' calls itself", name);
    require(depth <= kDeepestNesting, kTooLarge, "the function '{}' lies more than {} calls deep",
            name, kDeepestNesting);
    function.is_entered = true;
    Expansion expansion = expansion_of(*function.proto, depth);
    expansion.bytes += static_cast<int64_t>(function.proto->ByteSizeLong());
    return function.expansion.emplace(expansion);
  }

  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, Function> functions_;
};

}  // namespace

void check_size_of_file(std::string_view bytes) { Framing(bytes).count(Part::kModel, 0); }

void check_size_of_calls(const onnx::ModelProto& model) {
  if (model.functions_size() > 0) Calls(model).expansion_of(model.graph(), 0);
}

void PassedBytes::add(size_t bytes) {
  constexpr size_t kMostBytes = size_t{1} << 28;
  require((total_ += bytes) <= kMostBytes, kTooLarge,
          "the names and attributes in its calls expand to more than {} bytes", kMostBytes);
}

void check_columns(uint64_t count) {
  constexpr uint64_t kMostColumns = uint64_t{1} << 24;
  require(count <= kMostColumns, kTooLarge, "its result has {} columns, and the limit is {}", count,
          kMostColumns);
}

void check_rank(size_t rank) {
  require(rank <= kHighestRank, kTooLarge, "a tensor has {} axes, and the limit is {}", rank,
          kHighestRank);
}

}  // namespace reprise
