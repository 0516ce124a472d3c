#include "loaders/onnx/limits.h"

#include <onnx-ml.pb.h>

#include <array>
#include <map>
#include <optional>

#include "loaders/onnx/framing.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr Status kTooLarge = Status::kUnsupported;
constexpr int64_t kMostParts = 4 * kMostNodes;
constexpr int64_t kMostExpandedBytes = int64_t{1} << 30;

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

void check_size_of_file(std::string_view bytes) {
  int64_t nodes = 0;
  int64_t parts = 0;
  walk_messages(bytes, [&](const Framed& message) {
    require(message.depth <= kDeepestSubgraph, kTooLarge,
            "its subgraphs are nested more than {} deep", kDeepestSubgraph);
    require(message.kind != Framed::kNode || ++nodes <= kMostNodes, kTooLarge,
            "it has more than {} nodes", kMostNodes);
    require(++parts <= kMostParts, kTooLarge,
            "it has more than {} nodes, attributes, tensors and declarations", kMostParts);
  });
}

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
