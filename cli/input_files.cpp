#include "cli/input_files.h"

#include <unistd.h>

#include <algorithm>

#include "cli/conversion.h"
#include "loaders/tensor_file/tensor_file.h"
#include "runtime/error.h"

namespace reprise::cli {
namespace {

const Declared* find_input(const Model& model, const std::string& name) {
  const auto found = std::ranges::find(model.inputs(), name, &Declared::name);
  return found == model.inputs().end() ? nullptr : &*found;
}

/// Both names and paths may hold '=', so the longest name that fits wins.
const Declared* input_named_by(const Model& model, const std::string& argument) {
  const Declared* best = nullptr;
  for (const Declared& input : model.inputs()) {
    const bool is_longer = best == nullptr || input.name.size() > best->name.size();
    if (is_longer && argument.starts_with(input.name + "=")) best = &input;
  }
  return best;
}

NamedTensor read_one(const std::string& name, const std::string& path) {
  const std::vector<NamedTensor> tensors = read_tensor_file(path);
  if (tensors.size() == 1) return {name, tensors[0].tensor};
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  require(found != tensors.end(), Status::kInvalidArgument,
          "{} holds {} tensors, and none is named '{}'", path, tensors.size(), name);
  return *found;
}

std::vector<NamedTensor> read_argument(const Model& model, const std::string& argument) {
  if (const Declared* input = input_named_by(model, argument)) {
    return {read_one(input->name, argument.substr(input->name.size() + 1))};
  }
  const size_t equals = argument.find('=');
  if (equals != std::string::npos && access(argument.c_str(), F_OK) != 0) {
    fail_listing_inputs(model, text("there is no input '{}'", argument.substr(0, equals)));
  }
  std::vector<NamedTensor> tensors = read_tensor_file(argument);
  if (tensors.size() == 1 && model.inputs().size() == 1) tensors[0].name = model.inputs()[0].name;
  if (tensors[0].name.empty()) {
    fail_listing_inputs(model, text("say which input this is, as in --input NAME={}", argument));
  }
  return tensors;
}

}  // namespace

Flags input_flags(std::vector<std::string>& arguments) {
  return {list_flag("--input", "[NAME=]FILE", arguments,
                    "An .npy, .pb or JSON array, or an .npz or JSON object of several inputs"),
          list_flag("INPUT", "[NAME=]FILE", arguments, "Further inputs, as for --input")};
}

GivenInputs read_inputs(const Model& model, const std::vector<std::string>& arguments) {
  GivenInputs given(model.inputs().size());
  for (const std::string& argument : arguments) {
    for (const auto& [name, tensor] : read_argument(model, argument)) {
      const Declared* input = find_input(model, name);
      if (input == nullptr) {
        fail_listing_inputs(model, text("{} holds '{}', which is not an input", argument, name));
      }
      std::optional<Tensor>& slot = given[input - model.inputs().data()];
      require(!slot, Status::kInvalidArgument, "the input '{}' is given twice", name);
      slot = converted_for(*input, tensor);
    }
  }
  return given;
}

void fail_listing_inputs(const Model& model, const std::string& problem) {
  require(!model.inputs().empty(), Status::kInvalidArgument, "{}; the model has no inputs",
          problem);
  fail(Status::kInvalidArgument, "{}; the model's inputs are:\n{}", problem,
       join(model.inputs(), "\n"));
}

}  // namespace reprise::cli
