#include "loaders/onnx/host_nodes.h"

#include <algorithm>
#include <set>

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

using Names = std::set<std::string>;

bool is_of_a_host_family(const Node& node) {
  static const Names all = [] {
    Names names;
    for (const auto family : {image_decoder_operators, ml_category_operators, ml_tree_operators,
                              string_operators, text_feature_operators}) {
      for (const Operator& entry : family()) names.insert(entry.name);
    }
    return names;
  }();
  return all.contains(node.operator_name());
}

bool is_string_tensor(const Attribute& attribute) {
  const auto* tensor = std::get_if<Tensor>(&attribute);
  return tensor != nullptr && tensor->dtype() == DType::kString;
}

/// Follows strings through a graph, whose dtypes are otherwise known only once it is lowered.
class StringTracker {
 public:
  void visit(const OnnxGraph& graph) {
    for (const Port& input : graph.inputs) {
      if (input.dtype == DType::kString) strings_.insert(input.name);
    }
    for (const auto& [name, tensor] : graph.initializers) {
      if (tensor.dtype() == DType::kString) strings_.insert(name);
    }
    for (const Node& node : graph.nodes) {
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) visit(**subgraph);
      }
      if (runs_on_host(node)) found.push_back(&node);
      if (NodeReader(node).wants_output(0) && gives_strings(node)) strings_.insert(node.outputs[0]);
    }
  }

  std::vector<const Node*> found;

 private:
  bool reads_strings(const Node& node, size_t input) const {
    return input < node.inputs.size() && strings_.contains(node.inputs[input]);
  }

  bool runs_on_host(const Node& node) const {
    if (node.op_type.starts_with("Cast") && node.domain.empty())
      return reads_strings(node, 0) != gives_strings(node);
    if (node.op_type == "Equal" || node.op_type == "Unique") return reads_strings(node, 0);
    if (node.op_type == "SVMClassifier") return node.attributes.contains("prob_a");
    return is_of_a_host_family(node);
  }

  /// As its first output.
  bool gives_strings(const Node& node) const {
    const std::string& type = node.op_type;
    if (type == "Cast") {
      const auto to = node.attributes.find("to");
      const auto* code = to != node.attributes.end() ? std::get_if<int64_t>(&to->second) : nullptr;
      return code != nullptr && dtype_from_code(*code) == DType::kString;
    }
    if (type == "CastLike" || type == "Where") return reads_strings(node, 1);
    const auto names_string_results = [](const auto& attribute) {
      const auto& [name, value] = attribute;
      return name == "classlabels_strings" ||
             (name.starts_with("value") &&
              (name.find("string") != std::string::npos || is_string_tensor(value)));
    };
    if (std::ranges::any_of(node.attributes, names_string_results)) return true;
    if (type == "CategoryMapper") return !reads_strings(node, 0);
    static const Names reduce_to_numbers{"Equal",          "LabelEncoder",   "MurmurHash3",
                                         "OneHotEncoder",  "RegexFullMatch", "Shape",
                                         "SequenceLength", "Size",           "TfIdfVectorizer"};
    return reads_strings(node, 0) && !reduce_to_numbers.contains(type);
  }

  Names strings_;
};

}  // namespace

std::vector<const Node*> host_nodes(const OnnxModel& model) {
  StringTracker tracker;
  tracker.visit(model);
  return tracker.found;
}

}  // namespace reprise
