#include "cli/library.h"

#include <algorithm>
#include <deque>

#include "cli/console.h"
#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

Declared declared(const rp_value_info* info) {
  const int64_t rank = std::max<int64_t>(info->rank, 0);
  return {.name = info->name,
          .dtype = static_cast<DType>(info->dtype),
          .has_shape = info->rank >= 0,
          .dims = Dims(info->dims, info->dims + rank),
          .dim_names = std::vector<std::string>(info->dim_names, info->dim_names + rank),
          .kind = info->kind == RP_KIND_TENSOR     ? Datum::Kind::kTensor
                  : info->kind == RP_KIND_SEQUENCE ? Datum::Kind::kSequence
                                                   : Datum::Kind::kMap,
          .is_optional = info->is_optional != 0,
          .key_dtype = static_cast<DType>(info->key_dtype)};
}

Tensor borrowed(const rp_tensor& tensor) {
  const std::shared_ptr<std::byte> no_owner;
  return {static_cast<DType>(tensor.dtype), Dims(tensor.shape, tensor.shape + tensor.rank),
          std::shared_ptr<std::byte>(no_owner, static_cast<std::byte*>(tensor.data))};
}

Datum borrowed_datum(const rp_tensor& output) {
  if (output.dtype == RP_UNDEFINED) return {};
  if (output.dtype != RP_SEQUENCE && output.dtype != RP_MAP)
    return {Datum::Kind::kTensor, {borrowed(output)}};
  Datum datum{output.dtype == RP_MAP ? Datum::Kind::kMap : Datum::Kind::kSequence};
  for (const rp_tensor& item : std::span(static_cast<rp_tensor*>(output.data), output.shape[0]))
    datum.tensors.push_back(borrowed(item));
  return datum;
}

/// An input of any kind, as the library takes it.
struct DatumView {
  explicit DatumView(const Datum& datum)
      : kind(datum.kind), items(views_of(datum.tensors)), count(std::ssize(items)) {}

  rp_tensor tensor() {
    if (kind == Datum::Kind::kTensor) return items[0];
    if (kind == Datum::Kind::kEmpty) return {};
    return {.dtype = kind == Datum::Kind::kMap ? RP_MAP : RP_SEQUENCE,
            .rank = 1,
            .shape = &count,
            .data = items.data()};
  }

  Datum::Kind kind;
  std::vector<rp_tensor> items;
  int64_t count;
};

}  // namespace

void check(rp_status status) {
  if (status != RP_OK) throw Error(static_cast<Status>(status), rp_last_error());
}

Options::Options() {
  rp_options* options = nullptr;
  check(rp_options_create(&options));
  handle_.reset(options);
}

void Options::set(const char* key, const std::string& value) {
  check(rp_options_set(handle_.get(), key, value.c_str()));
}

bool Declared::has_fixed_shape() const { return has_shape && std::ranges::count(dims, -1) == 0; }

std::string to_string(const Declared& value) {
  std::string start =
      text("'{}' {}{}{}", value.name, value.is_optional ? "optional " : "",
           value.kind == Datum::Kind::kSequence ? "sequence of "
           : value.kind == Datum::Kind::kMap    ? text("map from {} to ", value.key_dtype)
                                                : "",
           value.dtype);
  if (!value.has_shape) return start;
  std::vector<std::string> dims = value.dim_names;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (value.dims[axis] >= 0) dims[axis] = std::to_string(value.dims[axis]);
    if (dims[axis].empty()) dims[axis] = "?";
  }
  return text("{} {}", start, dims);
}

Model::Model(const std::string& path, const Options& options) {
  show_progress("loading " + path);
  rp_model* model = nullptr;
  check(rp_model_load(path.c_str(), options.get(), &model));
  handle_.reset(model);
  read_ports();
}

Model::Model(rp_model* model) : handle_(model, [](rp_model*) {}) { read_ports(); }

void Model::read_ports() {
  const rp_model* model = get();
  for (size_t index = 0; index < rp_model_input_count(model); ++index) {
    inputs_.push_back(declared(rp_model_input(model, index)));
  }
  for (size_t index = 0; index < rp_model_output_count(model); ++index) {
    outputs_.push_back(declared(rp_model_output(model, index)));
  }
  for (size_t index = 0; index < rp_model_overridable_count(model); ++index) {
    overridable_.push_back(declared(rp_model_overridable(model, index)));
  }
}

Runner::Runner(const Model& model) : output_count_(model.outputs().size()) {
  rp_runner* runner = nullptr;
  check(rp_runner_create(model.get(), &runner));
  handle_.reset(runner);
}

std::vector<Datum> Runner::run(const NamedData& inputs) {
  std::deque<DatumView> owners;
  std::vector<rp_tensor> views;
  for (const auto& [name, datum] : inputs)
    views.emplace_back(owners.emplace_back(datum).tensor()).name = name.c_str();
  std::vector<rp_tensor> results(output_count_, {.memory = RP_MEMORY_HOST});
  check(rp_runner_run(handle_.get(), views.data(), views.size(), results.data(), results.size()));
  std::vector<Datum> outputs(results.size());
  std::ranges::transform(results, outputs.begin(), borrowed_datum);
  return outputs;
}

std::vector<rp_tensor> views_of(const std::vector<Tensor>& tensors) {
  std::vector<rp_tensor> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    views.push_back({.dtype = static_cast<rp_dtype>(tensor.dtype()),
                     .memory = RP_MEMORY_HOST,
                     .rank = tensor.shape().size(),
                     .shape = tensor.shape().data(),
                     .data = tensor.data(),
                     .bytes = static_cast<size_t>(tensor.bytes())});
  }
  return views;
}

}  // namespace reprise::cli
