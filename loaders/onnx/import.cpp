#include "loaders/onnx/import.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ops/ir/stages.h"

namespace reprise {

Value* Import::optional_input(size_t index) const {
  if (index >= inputs.size()) return nullptr;
  expect(std::holds_alternative<Value*>(bindings[index]), "input {} must be a tensor", index);
  return inputs[index];
}

Value* Import::input(size_t index) const {
  Value* value = optional_input(index);
  if (value == nullptr) fail(Status::kInvalidModel, "input {} is missing", index);
  return value;
}

Value* Import::input_of_rank(size_t index, int rank) const {
  Value* value = input(index);
  expect(value->rank() == rank, "input {} must have rank {}, not {}", index, rank, value->rank());
  return value;
}

Value* Import::input_of_shape(size_t index, const Shape& shape) const {
  Value* value = input(index);
  require(guards.equal(value->shape, shape), Status::kBadRequest,
          "input {} must have the shape {}, not {}", index, hints(shape), hints(value->shape));
  return value;
}

Value* Import::float_input(size_t index) const {
  Value* value = input(index);
  expect(is_float(value->dtype), "input {} must hold floats, not {}", index, value->dtype);
  return value;
}

Value* Import::scalar(size_t index) const {
  Value* value = input(index);
  const Size count = product(value->shape);
  expect(guards.equal(count, 1), "input {} must hold one value, not {}", index, count.hint());
  return b.reshape(value, {});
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

Size Import::read_count(Value* count, const std::vector<Value*>& held) const {
  const Stages::Holding holding(evaluator.stages, [&] { return held; });
  return evaluator.sizes(count)[0];
}

std::optional<Shape> Import::sizes_or_attribute(size_t index, std::string_view name) const {
  if (optional_input(index) != nullptr) return sizes(index);
  if (has(name)) return to_shape(attribute<Dims>(name));
  return std::nullopt;
}

int Import::axis(int rank, int64_t fallback) const {
  return checked_axis(integer("axis", fallback), rank);
}

std::vector<int> Import::axes(int rank) const {
  const auto given = attribute<Dims>("axes", Dims{});
  return given.empty() ? axis_range(0, rank) : checked_axes(given, rank);
}

Size Import::divided(const Size& size, const Size& parts, std::string_view what) const {
  const bool has_parts = guards.less(0, parts);
  const Size each = has_parts ? floor_div(guards.simplified(size), guards.simplified(parts)) : 0;
  require(has_parts && guards.equal(each * parts, size), Status::kBadRequest,
          "{} {} cannot be divided by {}", size.hint(), what, parts.hint());
  return each;
}

int64_t Import::unrolled_steps(const Size& length) const {
  constexpr int64_t kMostSteps = 2048;
  const int64_t steps = guards.fix(length);
  require(steps > 0 && steps <= kMostSteps, Status::kUnsupported,
          "a recurrence of {} steps is not supported; it may have 1 to {}", steps, kMostSteps);
  return steps;
}

std::vector<Value*> Import::lower_subgraph(const OnnxGraph& graph,
                                           const std::vector<Value*>& arguments) const {
  return as_tensors(lower_body(graph, {arguments.begin(), arguments.end()}));
}

std::vector<Value*> as_tensors(std::span<const Binding> bindings) {
  const auto is_tensor = [](const Binding& bound) { return std::holds_alternative<Value*>(bound); };
  require(std::ranges::all_of(bindings, is_tensor), Status::kUnsupported,
          "a sequence or an empty optional is not supported in this place");
  return tensors_in(bindings);
}

std::vector<Value*> tensors_in(std::span<const Binding> bindings) {
  std::vector<Value*> tensors;
  for (const Binding& bound : bindings) {
    if (const auto* tensor = std::get_if<Value*>(&bound)) tensors.push_back(*tensor);
    if (const auto* sequence = std::get_if<Sequence>(&bound))
      tensors.insert(tensors.end(), sequence->items.begin(), sequence->items.end());
  }
  return tensors;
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

std::vector<int> axis_set(const Dims& axes, int rank) {
  std::set<int> distinct;
  for (const int64_t given : axes) distinct.insert(checked_axis(given, rank));
  return {distinct.begin(), distinct.end()};
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace reprise
