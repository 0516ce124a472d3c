#include "provider/partition.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "provider/boundary.h"
#include "provider/serialize.h"

namespace reprise::provider {
namespace {

/// ONNX Runtime lets a provider make only tensors, and keeps strings off a GPU.
bool can_cross(Ort::ConstValueInfo value) {
  const Ort::ConstTypeInfo type = value.TypeInfo();
  return type.GetONNXType() == ONNX_TYPE_TENSOR &&
         has_shared_layout(type.GetTensorTypeAndShapeInfo().GetElementType());
}

class Partitioner {
 public:
  explicit Partitioner(Ort::ConstGraph graph) : graph_(graph) {
    for (const Ort::ConstNode& node : graph.GetNodes()) {
      const size_t index = nodes_.size();
      nodes_.push_back({node});
      if (const std::string owner = node.GetEpName(); !owner.empty())
        leave(index, owner + " comes first");
      for (const Ort::ConstValueInfo& value : values_read(node))
        use(value).readers.push_back(index);
      for (const Ort::ConstValueInfo& value : values_written(node)) use(value).writer = index;
    }
  }

  Partition run() {
    Partition result{.draws_random_numbers = leave_unsupported()};
    do {
      assign_levels();
    } while (leave_bad_edges());
    std::map<int, std::vector<const OrtNode*>> groups;
    for (const Node& node : nodes_) {
      if (node.is_taken()) {
        groups[node.level].push_back(node.node);
      } else {
        result.left.push_back({node.node, node.reason});
      }
    }
    for (auto& [level, group] : groups) result.groups.push_back(std::move(group));
    return result;
  }

 private:
  struct Node {
    Ort::ConstNode node;
    std::string reason;  // why it is left
    int level = 0;       // even if it is taken

    bool is_taken() const { return reason.empty(); }
  };
  struct Value {
    Ort::ConstValueInfo info;
    std::optional<size_t> writer;
    std::vector<size_t> readers;
  };

  Value& use(Ort::ConstValueInfo info) {
    return values_.try_emplace(info.GetName(), Value{info}).first->second;
  }

  /// Returns whether that is news.
  bool leave(size_t index, const std::string& reason) {
    if (!nodes_[index].is_taken()) return false;
    nodes_[index].reason = reason;
    return true;
  }

  bool leave_users(const Value& value, const std::string& reason) {
    bool changed = value.writer && leave(*value.writer, reason);
    for (const size_t reader : value.readers) changed |= leave(reader, reason);
    return changed;
  }

  bool is_needed(const Value& value) const {
    return !value.readers.empty() || value.info.IsGraphOutput();
  }

  /// Asks Reprise about the whole graph. Returns whether it draws random numbers.
  bool leave_unsupported() {
    std::vector<Ort::ConstValueInfo> inputs, outputs;
    for (const auto& [name, value] : values_) {
      if (!value.writer && !value.info.IsConstantInitializer()) inputs.push_back(value.info);
      if (value.writer && value.info.IsGraphOutput()) outputs.push_back(value.info);
    }
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const auto written = values_written(nodes_[index].node);
      if (std::ranges::any_of(written, [&](auto value) { return is_needed(use(value)); })) continue;
      leave(index, "nothing reads its outputs");
      // ONNX Runtime may still run it, so what it reads must be checked.
      outputs.insert(outputs.end(), written.begin(), written.end());
    }
    const std::string file = serialize(graph_, inputs, outputs, NodeNames::kIndices).bytes;
    const auto report = nlohmann::json::parse(
        make<char>(rp_inspect_memory, file.data(), file.size(), nullptr).get());
    for (const nlohmann::json& entry : report["unsupported"]) {
      const std::string name = entry["node"], kind = entry["operator"];
      if (kind == "input" || kind == "initializer") {
        leave_users(values_.at(name), entry["reason"]);
      } else {
        leave(std::stoul(name), entry["reason"]);  // a node in a function is "INDEX/NAME"
      }
    }
    return report["draws_random_numbers"];
  }

  /// A level rises at each change between taken and left, so equal levels make a convex group.
  void assign_levels() {
    for (Node& node : nodes_) {
      node.level = 0;
      for (const Ort::ConstValueInfo& value : values_read(node.node)) {
        if (const auto writer = use(value).writer)
          node.level = std::max(node.level, nodes_[*writer].level);
      }
      if (node.is_taken() != (node.level % 2 == 0)) ++node.level;
    }
  }

  bool leave_bad_edges() {
    bool changed = false;
    for (const auto& [name, value] : values_) {
      if (value.info.IsConstantInitializer() || can_cross(value.info)) continue;
      const auto is_beside_writer = [&, &value = value](size_t reader) {
        return nodes_[reader].level == nodes_[*value.writer].level;
      };
      if (value.writer && !value.info.IsGraphOutput() &&
          std::ranges::all_of(value.readers, is_beside_writer))
        continue;
      changed |= leave_users(value,
                             "only tensors of numbers of 8 bits or more pass between "
                             "providers, and '" +
                                 name + "' is not one");
    }
    return changed;
  }

  Ort::ConstGraph graph_;
  std::vector<Node> nodes_;  // each after those that it reads
  std::map<std::string, Value> values_;
};

}  // namespace

Partition partition(Ort::ConstGraph graph) { return Partitioner(graph).run(); }

}  // namespace reprise::provider
