#include "loaders/onnx/model.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr int kGiven = -1;

/// The node that defines each value, or kGiven.
std::unordered_map<std::string, int> find_definitions(const OnnxGraph& graph) {
  std::unordered_map<std::string, int> definitions;
  const auto define = [&](const std::string& name, int node) {
    require(name.empty() || definitions.emplace(name, node).second, Status::kInvalidModel,
            "the value '{}' is defined twice", name);
  };
  for (const Port& input : graph.inputs) define(input.name, kGiven);
  for (const auto& [name, tensor] : graph.initializers) define(name, kGiven);
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    for (const std::string& output : graph.nodes[node].outputs) define(output, node);
  }
  return definitions;
}

/// An importer then neither computes nor refuses them.
void leave_out_unread_outputs(OnnxGraph& graph) {
  std::unordered_set<std::string_view> read;
  for (const Port& output : graph.outputs) read.insert(output.name);
  for (const Node& node : graph.nodes) {
    read.insert(node.inputs.begin(), node.inputs.end());
    read.insert(node.captures.begin(), node.captures.end());
  }
  for (Node& node : graph.nodes) {
    for (std::string& name : node.outputs) {
      if (!read.contains(name)) name.clear();
    }
  }
}

}  // namespace

void order_nodes(OnnxGraph& graph, std::vector<std::string>* captures) {
  enum State : char { kUnseen, kOpen, kDone };
  const auto definitions = find_definitions(graph);
  std::vector<State> states(graph.nodes.size(), kUnseen);
  std::vector<std::pair<int, size_t>> path;
  const auto enter = [&](const std::string& value, const Node* reader) {
    const auto found = definitions.find(value);
    if (found == definitions.end()) {
      if (captures != nullptr) return captures->push_back(value);
      fail(
          Status::kInvalidModel, "{} the undefined value '{}'",
          reader != nullptr ? text("node '{}' reads", reader->name) : "the model's outputs include",
          value);
    }
    const int node = found->second;
    if (node == kGiven || states[node] == kDone) return;
    require(states[node] == kUnseen, Status::kInvalidModel, "node '{}' is part of a cycle",
            graph.nodes[node].name);
    states[node] = kOpen;
    path.emplace_back(node, 0);
  };
  std::vector<Node> ordered;
  for (const Port& output : graph.outputs) {
    for (enter(output.name, nullptr); !path.empty();) {
      const auto [index, next] = path.back();
      Node& node = graph.nodes[index];
      const size_t own = node.inputs.size();
      if (next < own + node.captures.size()) {
        ++path.back().second;
        const std::string& read = next < own ? node.inputs[next] : node.captures[next - own];
        if (!read.empty()) enter(read, &node);
      } else {
        states[index] = kDone;
        ordered.push_back(std::move(node));
        path.pop_back();
      }
    }
  }
  std::set<std::string> dropped;
  for (size_t index = 0; index < states.size(); ++index) {
    if (states[index] == kUnseen) dropped.insert(graph.nodes[index].name);
  }
  for (const Node& node : ordered) dropped.erase(node.name);
  std::erase_if(graph.unsupported, [&](const Unsupported& entry) {
    return entry.opset > 0 && dropped.contains(entry.node);
  });
  graph.nodes = std::move(ordered);
  leave_out_unread_outputs(graph);
}

void select_outputs(OnnxModel& model, const std::vector<std::string>& names) {
  std::vector<std::string> all;
  for (const Port& output : model.outputs) all.push_back(output.name);
  std::vector<Port> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(model.outputs, name, &Port::name);
    require(found != model.outputs.end(), Status::kInvalidArgument,
            "there is no output '{}'; the model's outputs are {}", name, join(all));
    chosen.push_back(*found);
  }
  model.outputs = std::move(chosen);
  order_nodes(model);
}

void make_constant(OnnxModel& model, const std::string& name, const Tensor& tensor) {
  const auto port = std::ranges::find(model.inputs, name, &Port::name);
  require(port != model.inputs.end(), Status::kInvalidArgument,
          "there is no input '{}' to make a constant", name);
  const auto fits = [](int64_t declared, int64_t size) { return declared < 0 || declared == size; };
  require(port->kind == Port::Kind::kTensor && !port->is_optional &&
              port->dtype == tensor.dtype() &&
              (!port->dims || std::ranges::equal(*port->dims, tensor.shape(), fits)),
          Status::kInvalidArgument, "the input '{}' is not declared to take {} {}", name,
          tensor.dtype(), tensor.shape());
  model.inputs.erase(port);
  model.initializers[name] = tensor;
}

std::string Unsupported::kind() const {
  return opset > 0 ? text("{}, opset {}", operator_name, opset) : operator_name;
}

void require_supported(const OnnxModel& model) {
  if (model.unsupported.empty()) return;
  std::string message = "the model uses what is not supported:";
  for (const Unsupported& entry : model.unsupported) {
    message += text("\n  '{}' ({}): {}", entry.node, entry.kind(), entry.reason);
  }
  throw Error(Status::kUnsupported, message);
}

}  // namespace reprise
