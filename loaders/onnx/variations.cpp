#include "loaders/onnx/variations.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/primitives/cpu.h"

namespace reprise {
namespace {

void widen(OnnxGraph& graph);

bool names_dtype(std::string_view attribute) {
  return attribute == "to" || attribute == "stash_type" || attribute.ends_with("dtype") ||
         attribute.ends_with("datatype") || attribute.ends_with("precision");
}

void widen(std::string_view name, Attribute& attribute) {
  if (auto* tensor = std::get_if<Tensor>(&attribute)) {
    *tensor = in_float32(*tensor);
  } else if (auto* subgraph = std::get_if<Subgraph>(&attribute)) {
    auto copy = std::make_shared<OnnxGraph>(**subgraph);
    widen(*copy);
    *subgraph = copy;
  } else if (auto* code = std::get_if<int64_t>(&attribute); code != nullptr && names_dtype(name)) {
    if (const auto dtype = dtype_from_code(*code); dtype && is_half_width(*dtype))
      *code = static_cast<int64_t>(DType::kFloat32);
  }
}

void widen(std::vector<Port>& ports) {
  for (Port& port : ports) {
    if (port.dtype && is_half_width(*port.dtype)) port.dtype = DType::kFloat32;
  }
}

void widen(OnnxGraph& graph) {
  widen(graph.inputs);
  widen(graph.outputs);
  for (auto& [name, tensor] : graph.initializers) tensor = in_float32(tensor);
  for (Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) widen(name, attribute);
  }
}

}  // namespace

OnnxModel in_float32(OnnxModel model) {
  widen(model);
  widen(model.overridable);
  return model;
}

Tensor in_float32(const Tensor& tensor) {
  if (!is_half_width(tensor.dtype())) return tensor;
  Tensor wide(DType::kFloat32, tensor.shape());
  if (tensor.count() > 0) as_dense(Strided::of(tensor), DType::kFloat32, wide);
  return wide;
}

OnnxModel first_nodes(OnnxModel model, size_t count, const std::set<std::string>& tensors) {
  std::set<std::string> read_later;
  for (const Port& output : model.outputs) read_later.insert(output.name);
  for (const Node& node : std::span(model.nodes).subspan(count)) {
    read_later.insert(node.inputs.begin(), node.inputs.end());
    read_later.insert(node.captures.begin(), node.captures.end());
  }
  model.nodes.resize(count);
  model.outputs.clear();
  for (const Node& node : model.nodes) {
    for (const std::string& name : node.outputs) {
      if (read_later.contains(name) && tensors.contains(name)) model.outputs.push_back({name});
    }
  }
  return model;
}

OnnxModel with_peaks(OnnxModel model, const std::vector<std::string>& values) {
  constexpr int64_t kOpset = 13;
  const auto own_name = [](const std::string& name) { return "\1" + name; };  // no exporter's
  const auto scalar = [&](const std::string& name, double value) {
    model.initializers[own_name(name)] =
        Tensor::from_doubles(DType::kFloat32, {}, std::array{value});
    return own_name(name);
  };
  const std::string zero = scalar("zero", 0);
  const std::string infinity = scalar("infinity", HUGE_VAL);
  std::vector<Port> peaks;
  for (const std::string& value : values) {
    const auto add = [&](const std::string& op_type, std::vector<std::string> inputs) {
      const std::string name = own_name(op_type + " " + value);
      model.nodes.push_back({name, "", op_type, kOpset, std::move(inputs), {name}});
      return name;
    };
    const std::string size = add("Abs", {value});
    peaks.push_back(
        {add("ReduceMax", {add("Where", {add("Less", {size, infinity}), size, zero})})});
  }
  model.outputs.insert(model.outputs.begin(), peaks.begin(), peaks.end());
  return model;
}

}  // namespace reprise
