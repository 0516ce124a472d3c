// Operators that the host program has registered.
#include "loaders/onnx/operator_table.h"
#include "ops/primitives/custom/operator.h"

namespace reprise {
namespace {

CustomAttributes attributes_of(const Node& node) {
  CustomAttributes attributes;
  for (const auto& [name, attribute] : node.attributes) {
    const auto* string = std::get_if<std::string>(&attribute);
    require(string == nullptr || string->find('\0') == std::string::npos, Status::kUnsupported,
            "the attribute '{}' holds a zero byte, at which C would cut it short", name);
    std::visit(
        [&, &key = name]<class T>(const T& value) {
          if constexpr (std::is_constructible_v<CustomAttribute, T>) {
            attributes[key] = value;
          } else {
            fail(Status::kUnsupported,
                 "a custom operator's attribute is a number, a list of numbers or a string, and "
                 "'{}' is not",
                 key);
          }
        },
        attribute);
  }
  return attributes;
}

std::string describe(const CustomNode& node) {
  std::string result = text("custom {} {}", node.definition.name, node.results);
  for (const auto& [name, attribute] : node.attributes) {
    const std::string value = std::visit([](const auto& x) { return text("{}", x); }, attribute);
    result += text(" {}:{}={}:{}:{}", name.size(), name, attribute.index(), value.size(), value);
  }
  return result;
}

void check_custom(const NodeReader& in) { attributes_of(in.node); }

Results import_custom(Import& in) {
  const auto node = std::make_shared<CustomNode>(
      CustomNode{*find_custom_operator(in.node.operator_name()), attributes_of(in.node)});
  while (!in.inputs.empty() && in.inputs.back() == nullptr) in.inputs.pop_back();
  CustomCall call{node->attributes};
  for (size_t index = 0; index < in.inputs.size(); ++index)
    call.inputs.push_back({in.input(index)->dtype, in.guards.fix(in.input(index)->shape)});
  node->definition.shape(call);
  expect(!call.outputs.empty(), "its shape function added no output");
  for (const CustomCall::Argument& output : call.outputs) {
    require(element_count(output.shape) == 0 || element_count(call.outputs[0].shape) > 0,
            Status::kUnsupported, "its first output is empty, so the others must be too");
    node->results.push_back({output.dtype, to_shape(output.shape)});
  }
  return in.b.add(Custom{node, describe(*node)}, in.inputs);
}

}  // namespace

const Operator& custom_operator() {
  static const Operator entry{"custom", 1, 0, kAnyCount, import_custom, check_custom};
  return entry;
}

}  // namespace reprise
