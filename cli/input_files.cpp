#include "cli/input_files.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "cli/conversion.h"
#include "loaders/tensor_file/tensor_file.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

const Declared* find_input(const Model& model, const std::string& name) {
  for (const std::vector<Declared>* inputs : {&model.inputs(), &model.overridable()}) {
    const auto found = std::ranges::find(*inputs, name, &Declared::name);
    if (found != inputs->end()) return &*found;
  }
  return nullptr;
}

/// Both names and paths may hold '=', so the longest name that fits wins.
const Declared* input_named_by(const Model& model, const std::string& argument) {
  for (size_t end = argument.size(); end-- > 0;) {
    if (argument[end] != '=') continue;
    if (const Declared* input = find_input(model, argument.substr(0, end))) return input;
  }
  return nullptr;
}

NamedTensor read_one(const std::string& name, const std::string& path) {
  const std::vector<NamedTensor> tensors = read_tensor_file(path);
  if (tensors.size() == 1) return {name, tensors[0].tensor};
  const auto found = std::ranges::find(tensors, name, &NamedTensor::name);
  require(found != tensors.end(), Status::kInvalidArgument,
          "{} holds {} tensors, and none is named '{}'", path, tensors.size(), name);
  return *found;
}

/// Files other than ONNX's own have only strings for keys.
Tensor keys_for(const Declared& input, const Tensor& keys) {
  if (keys.dtype() != DType::kString || input.key_dtype == DType::kString)
    return converted_for({.name = input.name, .dtype = input.key_dtype}, keys);
  Dims numbers(keys.count());
  for (int64_t index = 0; int64_t& number : numbers) {
    const std::string_view key = keys.string_at(index++);
    const auto [end, error] = std::from_chars(key.begin(), key.end(), number);
    require(error == std::errc() && end == key.end(), Status::kBadRequest,
            "the keys of the input '{}' are integers, but one is '{}'", input.name, key);
  }
  return keys_for(input, Tensor::from_integers(DType::kInt64, keys.shape(), numbers));
}

void add(NamedData& given, const Declared& input, Datum datum) {
  for (Tensor& tensor : datum.tensors) {
    const bool is_keys = datum.kind == Datum::Kind::kMap && &tensor == datum.tensors.data();
    tensor = is_keys ? keys_for(input, tensor) : converted_for(input, tensor);
  }
  const auto [entry, is_new] = given.try_emplace(input.name, datum);
  if (is_new) return;
  require(datum.kind == Datum::Kind::kSequence && entry->second.kind == datum.kind,
          Status::kInvalidArgument, "the input '{}' is given twice", input.name);
  std::ranges::copy(datum.tensors, std::back_inserter(entry->second.tensors));
}

bool is_plain(const Declared& input, const std::string& path) {
  return input.kind == Datum::Kind::kTensor && !(input.is_optional && has_extension(path, ".pb"));
}

/// The input that a file with no name is for, or null.
const Declared* only_input(const Model& model, std::string_view dispensable) {
  const auto is_needed = [&](const Declared& input) { return input.name != dispensable; };
  if (std::ranges::count_if(model.inputs(), is_needed) != 1) return nullptr;
  return &*std::ranges::find_if(model.inputs(), is_needed);
}

void read_argument(const Model& model, const std::string& argument, const Declared* only,
                   NamedData& given) {
  if (const Declared* input = input_named_by(model, argument)) {
    const std::string path = argument.substr(input->name.size() + 1);
    return add(given, *input,
               is_plain(*input, path) ? Datum{input->kind, {read_one(input->name, path).tensor}}
                                      : read_datum_file(path, input->kind, input->is_optional));
  }
  const size_t equals = argument.find('=');
  if (equals != std::string::npos && access(argument.c_str(), F_OK) != 0) {
    fail_listing_inputs(model, text("there is no input '{}'", argument.substr(0, equals)));
  }
  if (only != nullptr && !is_plain(*only, argument))
    return add(given, *only, read_datum_file(argument, only->kind, only->is_optional));
  std::vector<NamedTensor> tensors = read_tensor_file(argument);
  if (tensors.size() == 1 && only != nullptr && find_input(model, tensors[0].name) == nullptr)
    tensors[0].name = only->name;
  if (tensors[0].name.empty()) {
    fail_listing_inputs(model, text("say which input this is, as in --input NAME={}", argument));
  }
  for (const auto& [name, tensor] : tensors) {
    const Declared* input = find_input(model, name);
    if (input == nullptr) {
      fail_listing_inputs(model, text("{} holds '{}', which is not an input", argument, name));
    }
    add(given, *input, {Datum::Kind::kTensor, {tensor}});
  }
}

}  // namespace

Flags input_flags(std::vector<std::string>& arguments) {
  return {list_flag("--input", "[NAME=]FILE", arguments,
                    "An .npy, .pb or JSON array, or an .npz or JSON object of several inputs"),
          list_flag("INPUT", "[NAME=]FILE", arguments, "Further inputs, as for --input")};
}

NamedData read_named_inputs(const Model& model, const std::vector<std::string>& arguments,
                            std::string_view dispensable) {
  NamedData given;
  const Declared* only = only_input(model, dispensable);
  for (const std::string& argument : arguments) read_argument(model, argument, only, given);
  return given;
}

GivenInputs read_inputs(const Model& model, const std::vector<std::string>& arguments,
                        std::string_view dispensable) {
  GivenInputs given(model.inputs().size());
  for (const auto& [name, datum] : read_named_inputs(model, arguments, dispensable)) {
    const auto input = std::ranges::find(model.inputs(), name, &Declared::name);
    const bool is_listed = input != model.inputs().end();
    require(is_listed && datum.kind == Datum::Kind::kTensor, Status::kUnsupported,
            "'{}' is {}, which only `infer run` and `infer test` take", name,
            is_listed ? to_string(datum.kind) : "an initializer");
    given[input - model.inputs().begin()] = datum.tensors[0];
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
