// The lists of numbers and strings that an operator carries in its attributes.
#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// The first of these attributes that is given and is not empty, as a vector.
std::optional<Tensor> optional_list(const NodeReader& in,
                                    std::initializer_list<std::string_view> names);
Tensor list(const NodeReader& in, std::initializer_list<std::string_view> names);

/// A constant that follows from the node alone, and that all variants therefore share. `role` tells
/// the node's constants apart.
Value* node_constant(Import& in, std::string_view role, const Tensor& tensor);
/// A list of numbers as such a constant.
Value* list_constant(Import& in, std::string_view name, DType dtype);

}  // namespace reprise
