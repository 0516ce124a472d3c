#include "engine/request.h"

#include <algorithm>

#include "runtime/error.h"

namespace reprise {
namespace {

constexpr Status kBad = Status::kBadRequest;

std::string names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return ports.empty() ? "the model has no inputs" : "the model's inputs are " + join(names);
}

void check_against_file(const Port& port, const InputView& input) {
  if (input.dtype != port.dtype)
    fail(kBad, "the input '{}' is {}, but the model takes {}", port.name, input.dtype,
         port.dtype.value());
  try {
    element_count(input.shape);
  } catch (const Error& error) {
    fail(kBad, "the input '{}': {}", port.name, error.what());
  }
  if (!port.dims ||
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

}  // namespace

void Request::assign(const std::vector<Port>& ports, std::span<const InputView> given) {
  inputs.assign(ports.size(), {});
  for (size_t position = 0; position < given.size(); ++position) {
    const char* name = given[position].name;
    const bool in_place =
        name == nullptr || (position < ports.size() && ports[position].name == name);
    const size_t index =
        in_place ? position
                 : std::ranges::find(ports, std::string_view(name), &Port::name) - ports.begin();
    if (index >= ports.size())
      fail(kBad, "there is no input {}; {}",
           name != nullptr ? text("'{}'", name) : text("number {}", position), names_of(ports));
    require(inputs[index].name == nullptr, kBad, "the input '{}' is given twice",
            ports[index].name);
    inputs[index] = given[position];
    inputs[index].name = ports[index].name.c_str();
  }
  key.clear();
  for (size_t index = 0; index < ports.size(); ++index) {
    if (inputs[index].name == nullptr)
      fail(kBad, "the input '{}' is missing; {}", ports[index].name, names_of(ports));
    check_against_file(ports[index], inputs[index]);
    key.push_back(std::ssize(inputs[index].shape));
    key.insert(key.end(), inputs[index].shape.begin(), inputs[index].shape.end());
  }
}

Dims Request::symbols(const Dims& readings) const {
  Dims all;
  for (const InputView& input : inputs)
    all.insert(all.end(), input.shape.begin(), input.shape.end());
  all.insert(all.end(), readings.begin(), readings.end());
  return all;
}

bool Request::has_all_data() const {
  return std::ranges::all_of(
      inputs, [](const InputView& input) { return input.data != nullptr || input.bytes() == 0; });
}

std::string Request::describe() const {
  std::vector<std::string> parts;
  parts.reserve(inputs.size());
  for (const InputView& input : inputs)
    parts.push_back(text("{}:{}", input.name, join(input.shape, "x")));
  return join(parts, ",");
}

}  // namespace reprise
