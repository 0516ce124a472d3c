#include "loaders/onnx/compose/tables.h"

namespace reprise {
namespace {

Tensor as_vector(const Attribute& attribute, std::string_view name) {
  if (const auto* integers = std::get_if<Dims>(&attribute))
    return Tensor::from_integers(DType::kInt64, {std::ssize(*integers)}, *integers);
  if (const auto* floats = std::get_if<std::vector<double>>(&attribute))
    return Tensor::from_doubles(DType::kFloat32, {std::ssize(*floats)}, *floats);
  if (const auto* strings = std::get_if<std::vector<std::string>>(&attribute))
    return Tensor::from_strings({std::ssize(*strings)}, *strings);
  const auto* tensor = std::get_if<Tensor>(&attribute);
  if (tensor == nullptr) fail(Status::kInvalidModel, "the attribute '{}' must be a list", name);
  const auto owner = std::make_shared<const Tensor>(*tensor);
  return {tensor->dtype(), {tensor->count()}, {owner, tensor->data()}};
}

}  // namespace

std::optional<Tensor> optional_list(const NodeReader& in,
                                    std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = in.node.attributes.find(name);
    if (found == in.node.attributes.end()) continue;
    if (Tensor values = as_vector(found->second, name); values.count() > 0) return values;
  }
  return std::nullopt;
}

Tensor list(const NodeReader& in, std::initializer_list<std::string_view> names) {
  const std::optional<Tensor> values = optional_list(in, names);
  if (!values)
    fail(Status::kInvalidModel, "the attribute '{}' is missing or empty", join(names, "' or '"));
  return *values;
}

Value* node_constant(Import& in, std::string_view role, const Tensor& tensor) {
  const std::string recipe = text("{} of node {}", role, reinterpret_cast<uintptr_t>(&in.node));
  const ConstantPtr constant = in.b.graph.constants.of_recipe(
      recipe, tensor.dtype(), tensor.shape(), [tensor] { return tensor; });
  return in.b.add(Weight{constant}, {})[0];
}

Value* list_constant(Import& in, std::string_view name, DType dtype) {
  return in.b.cast(node_constant(in, name, list(in, {name})), dtype);
}

}  // namespace reprise
