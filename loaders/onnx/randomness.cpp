#include "loaders/onnx/randomness.h"

#include <algorithm>

#include "loaders/onnx/node_reader.h"

namespace reprise {
namespace {

bool is_false(const Tensor* flag) {
  return flag != nullptr && flag->count() == 1 && flag->integer_at(0) == 0;
}

/// Exporters leave Dropout in models for inference, with such a constant as its training mode.
bool is_always_false(const OnnxGraph& graph, const std::string& name,
                     const std::vector<Port>& overridable) {
  if (const auto found = graph.initializers.find(name); found != graph.initializers.end())
    return is_false(&found->second) && std::ranges::count(overridable, name, &Port::name) == 0;
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (node.op_type != "Constant" || node.outputs != std::vector{name}) return false;
    const auto value = node.attributes.find("value");
    return value != node.attributes.end() && is_false(std::get_if<Tensor>(&value->second));
  });
}

bool draws(const OnnxGraph& graph, const std::vector<Port>& overridable) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    for (const auto& [name, attribute] : node.attributes) {
      const auto* subgraph = std::get_if<Subgraph>(&attribute);
      if (subgraph != nullptr && draws(**subgraph, {})) return true;
    }
    if (node.op_type != "Dropout") {
      return node.domain.empty() && (node.op_type.starts_with("Random") ||
                                     node.op_type == "Bernoulli" || node.op_type == "Multinomial");
    }
    if (node.opset < 7) return !NodeReader(node).flag("is_test");
    return NodeReader(node).has_input(2) && !is_always_false(graph, node.inputs[2], overridable);
  });
}

}  // namespace

bool draws_random_numbers(const OnnxModel& model) { return draws(model, model.overridable); }

}  // namespace reprise
