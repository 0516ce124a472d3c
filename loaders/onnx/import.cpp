#include "loaders/onnx/import.h"

#include <algorithm>

namespace reprise {

Value* Import::input(size_t index) const {
  Value* value = optional_input(index);
  if (value == nullptr) fail(Status::kInvalidModel, "input {} is missing", index);
  return value;
}

Size Import::size(size_t index) const {
  const Shape all = sizes(index);
  expect(all.size() == 1, "input {} must hold one value, not {}", index, all.size());
  return all[0];
}

double Import::number(size_t index) const {
  const Tensor tensor = evaluator.tensor(input(index));
  expect(tensor.count() == 1, "input {} must hold one value, not {}", index, tensor.count());
  return tensor.double_at(0);
}

std::optional<Shape> Import::sizes_or_attribute(size_t index, std::string_view name) const {
  if (optional_input(index) != nullptr) return sizes(index);
  if (has(name)) return to_shape(attribute<Dims>(name));
  return std::nullopt;
}

std::string Import::choice(std::string_view name, const std::vector<std::string>& choices) const {
  auto given = attribute<std::string>(name, choices[0]);
  expect(std::ranges::count(choices, given) == 1, "the attribute '{}' is '{}', which is none of {}",
         name, given, choices);
  return given;
}

int checked_axis(int64_t axis, int rank) {
  expect(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> checked_axes(const Dims& axes, int rank) {
  std::vector<int> result;
  for (const int64_t given : axes) {
    const int axis = checked_axis(given, rank);
    expect(std::ranges::count(result, axis) == 0, "the axes {} name one twice", axes);
    result.push_back(axis);
  }
  return result;
}

}  // namespace reprise
