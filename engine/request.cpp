#include "engine/request.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {
namespace {

using Kind = Form::Kind;
constexpr Status kBad = Status::kBadRequest;
constexpr std::array<int64_t, 1> kNoElements{0};
constexpr std::array<int64_t, 1> kRandomStateShape{2};

/// The inputs come first, and then the overridable initializers.
const Port& port_at(const OnnxModel& model, size_t index) {
  return index < model.inputs.size() ? model.inputs[index]
                                     : model.overridable[index - model.inputs.size()];
}

std::string names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return ports.empty() ? "the model has no inputs" : "the model's inputs are " + join(names);
}

void check_tensor(const Port& port, const InputView& input, DType dtype) {
  if (input.dtype != dtype)
    fail(kBad, "the input '{}' is {}, but the model takes {}", port.name, input.dtype, dtype);
  try {
    element_count(input.shape);
  } catch (const Error& error) {
    fail(kBad, "the input '{}': {}", port.name, error.what());
  }
}

/// Many programs have no tensors of rank 0, and give a scalar the shape [1].
bool stands_for_scalar(const Port& port, const InputView& input) {
  return port.dims && port.dims->empty() && element_count(input.shape) == 1;
}

void check_shape(const Port& port, const InputView& input) {
  if (!port.dims || stands_for_scalar(port, input) ||
      std::ranges::equal(*port.dims, input.shape, [](int64_t declared, int64_t given) {
        return declared < 0 || declared == given;
      }))
    return;
  std::vector<std::string> declared;
  for (const int64_t dim : *port.dims) {
    const std::string& name = port.dim_names[declared.size()];
    declared.push_back(dim >= 0 ? std::to_string(dim) : name.empty() ? "?" : name);
  }
  fail(kBad, "the input '{}' has shape {}, but the model takes {}", port.name, input.shape,
       declared);
}

void check_map(const Port& port, std::span<const InputView> items) {
  require(items.size() == 2, kBad, "the input '{}' must be two tensors: its keys and its values",
          port.name);
  with_context("keys", [&] { check_tensor(port, items[0], port.key_dtype.value()); });
  with_context("values", [&] { check_tensor(port, items[1], port.dtype.value()); });
  const size_t value_rank = port.kind == Port::Kind::kMap ? 1 : 2;
  require(items[0].shape.size() == 1 && items[1].shape.size() == value_rank &&
              items[0].shape[0] == items[1].shape.back(),
          kBad, "the input '{}' has keys of the shape {}, which do not suit values of the shape {}",
          port.name, items[0].shape, items[1].shape);
}

const char* kind_text(Kind kind) {
  constexpr std::array kTexts{"a tensor", "empty", "a sequence", "a map"};
  return kTexts.at(static_cast<size_t>(kind));
}

/// Files often give the items of a sequence a shape that only the first has, so it is not checked.
void check_against_file(const Port& port, const InputView& input,
                        std::span<const InputView> items) {
  if (input.kind == Kind::kEmpty && port.is_optional) return;
  const Kind wanted = port.kind == Port::Kind::kTensor     ? Kind::kTensor
                      : port.kind == Port::Kind::kSequence ? Kind::kSequence
                                                           : Kind::kMap;
  require(input.kind == wanted, kBad, "the input '{}' is {}, but the model takes {}", port.name,
          kind_text(input.kind), kind_text(wanted));
  if (wanted == Kind::kMap) return check_map(port, items);
  for (const InputView& item : items) check_tensor(port, item, port.dtype.value());
  if (wanted == Kind::kSequence) return;
  check_tensor(port, input, port.dtype.value());
  check_shape(port, input);
}

}  // namespace

Tensor InputView::copy_to_host(const Device& device) const {
  Tensor tensor(dtype, {shape.begin(), shape.end()});
  if (tensor.count() > 0) (on_device ? device : Device::cpu()).copy(tensor.data(), data, bytes());
  return tensor;
}

void Request::match(const OnnxModel& model, std::span<const InputView> given) {
  const std::vector<Port>& ports = model.inputs;
  matches_.assign(ports.size() + model.overridable.size(), nullptr);
  for (size_t position = 0; !given.empty(); ++position) {
    const char* name = given[0].name;
    size_t index = position;
    if (name != nullptr && !(position < ports.size() && ports[position].name == name)) {
      for (index = 0; index < matches_.size() && port_at(model, index).name != name;) ++index;
    }
    if (index >= (name != nullptr ? matches_.size() : ports.size()))
      fail(kBad, "there is no input {}; {}",
           name != nullptr ? text("'{}'", name) : text("number {}", position), names_of(ports));
    require(matches_[index] == nullptr, kBad, "the input '{}' is given twice",
            port_at(model, index).name);
    matches_[index] = given.data();
    given = given.subspan(1 + given[0].item_count);
  }
}

void Request::assign(const OnnxModel& model, std::span<const InputView> given) {
  match(model, given);
  inputs.resize(model.inputs.size());
  forms.assign(matches_.size(), {Kind::kEmpty});
  key.clear();
  for (size_t index = 0; index < matches_.size(); ++index) {
    const Port& port = port_at(model, index);
    const bool is_listed = index < model.inputs.size();
    if (is_listed) inputs[index] = {port.name.c_str(), DType::kUInt8, false, kNoElements, nullptr};
    Form& form = forms[index];
    if (const InputView* input = matches_[index]) {
      const std::span items(input + 1, input->item_count);
      check_against_file(port, *input, items);
      const bool is_tensor = input->kind == Kind::kTensor;
      const std::span tensors = is_tensor ? std::span(input, 1) : items;
      const size_t first = is_tensor && is_listed ? index : inputs.size();
      if (input->kind != Kind::kEmpty)
        form = {input->kind, static_cast<int>(first), static_cast<int>(tensors.size())};
      inputs.resize(std::max(inputs.size(), first + tensors.size()));
      for (size_t at = first; const InputView& tensor : tensors)
        (inputs[at++] = tensor).name = port.name.c_str();
      if (is_tensor && stands_for_scalar(port, *input)) inputs[first].shape = {};
    } else if (is_listed && !port.is_optional) {
      fail(kBad, "the input '{}' is missing; {}", port.name, names_of(model.inputs));
    }
    key.insert(key.end(), {static_cast<int64_t>(form.kind), form.count});
  }
  if (model.draws_random_numbers)
    inputs.push_back(
        {"random state", DType::kUInt64, false, kRandomStateShape, random_state.data()});
  for (const InputView& input : inputs) {
    key.push_back(std::ssize(input.shape));
    key.insert(key.end(), input.shape.begin(), input.shape.end());
  }
}

Dims Request::symbols(const Dims& data_sizes) const {
  Dims all;
  for (const InputView& input : inputs)
    all.insert(all.end(), input.shape.begin(), input.shape.end());
  all.insert(all.end(), data_sizes.begin(), data_sizes.end());
  return all;
}

bool Request::has_all_data() const {
  return std::ranges::all_of(
      inputs, [](const InputView& input) { return input.data != nullptr || input.bytes() == 0; });
}

std::string Request::describe() const {
  std::vector<std::string> parts;
  for (const Form& form : forms) {
    for (const InputView& input : std::span(inputs).subspan(form.first, form.count))
      parts.push_back(text("{}:{}", input.name, join(input.shape, "x")));
  }
  return join(parts, ",");
}

}  // namespace reprise
