#include "engine/generation/embedding.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr const char* kTokens = "input_ids";

/// Two files of one exporter have many names in common.
std::string own_name(const std::string& name) { return name.empty() ? name : "embedding/" + name; }

OnnxGraph with_own_names(const OnnxGraph& given) {
  OnnxGraph graph = given;
  for (std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
    for (Port& port : *ports) port.name = own_name(port.name);
  }
  for (auto& [name, tensor] : std::exchange(graph.initializers, {}))
    graph.initializers.emplace(own_name(name), std::move(tensor));
  for (Unsupported& entry : graph.unsupported) entry.node = own_name(entry.node);
  for (Node& node : graph.nodes) {
    node.name = own_name(node.name);
    for (std::vector<std::string>* names : {&node.inputs, &node.outputs, &node.captures})
      std::ranges::transform(*names, names->begin(), own_name);
    for (auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<Subgraph>(&attribute))
        attribute = std::make_shared<const OnnxGraph>(with_own_names(**inner));
    }
  }
  return graph;
}

Node link(const std::string& from, const std::string& to) {
  return {.name = to, .op_type = "Identity", .opset = 1, .inputs = {from}, .outputs = {to}};
}

Tensor empty_tensor_for(const Port& port) {
  Dims shape = port.dims.value_or(Dims{});
  std::ranges::replace(shape, -1, 0);
  const DType dtype = port.dtype.value_or(DType::kInt64);
  require(is_float(dtype) && element_count(shape) == 0, Status::kUnsupported,
          "its input '{}' is neither token ids nor features that can be left empty", port.name);
  return {dtype, shape};
}

}  // namespace

bool takes_embeddings(const OnnxModel& decoder) {
  return std::ranges::count(decoder.inputs, "inputs_embeds", &Port::name) > 0;
}

void join_embedding(OnnxModel& decoder, const OnnxModel& embedding) {
  const OnnxGraph own = with_own_names(embedding);
  for (const Port& made : embedding.outputs) {
    const auto taken = std::ranges::find(decoder.inputs, made.name, &Port::name);
    if (taken == decoder.inputs.end()) continue;
    require(taken->dtype == made.dtype, Status::kInvalidModel,
            "its '{}' is not of the type that the decoder takes", made.name);
    decoder.inputs.erase(taken);
    decoder.nodes.push_back(link(own_name(made.name), made.name));
  }
  require(!takes_embeddings(decoder), Status::kInvalidModel, "it has no output 'inputs_embeds'");
  for (const Port& input : embedding.inputs) {
    if (input.name != kTokens) {
      decoder.initializers.emplace(own_name(input.name), empty_tensor_for(input));
      continue;
    }
    if (std::ranges::count(decoder.inputs, kTokens, &Port::name) == 0)
      decoder.inputs.push_back(input);
    decoder.nodes.push_back(link(kTokens, own_name(kTokens)));
  }
  decoder.initializers.insert(own.initializers.begin(), own.initializers.end());
  std::ranges::copy(own.nodes, std::back_inserter(decoder.nodes));
  std::ranges::copy(own.unsupported, std::back_inserter(decoder.unsupported));
  std::ranges::copy(embedding.mapped_files, std::back_inserter(decoder.mapped_files));
  decoder.draws_random_numbers |= embedding.draws_random_numbers;
  order_nodes(decoder);
}

}  // namespace reprise
