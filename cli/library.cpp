#include "cli/library.h"

#include <algorithm>

#include "cli/console.h"
#include "runtime/error.h"

namespace reprise::cli {
namespace {

Declared declared(const rp_value_info* info) {
  const int64_t rank = std::max<int64_t>(info->rank, 0);
  return {.name = info->name,
          .dtype = static_cast<DType>(info->dtype),
          .has_shape = info->rank >= 0,
          .dims = Dims(info->dims, info->dims + rank),
          .dim_names = std::vector<std::string>(info->dim_names, info->dim_names + rank)};
}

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
  if (!value.has_shape) return text("'{}' {}", value.name, value.dtype);
  std::vector<std::string> dims = value.dim_names;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (value.dims[axis] >= 0) dims[axis] = std::to_string(value.dims[axis]);
    if (dims[axis].empty()) dims[axis] = "?";
  }
  return text("'{}' {} {}", value.name, value.dtype, dims);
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
}

Runner::Runner(const Model& model) : output_count_(model.outputs().size()) {
  rp_runner* runner = nullptr;
  check(rp_runner_create(model.get(), &runner));
  handle_.reset(runner);
}

std::vector<Tensor> Runner::run(const std::vector<Tensor>& inputs) {
  const std::vector<rp_tensor> views = views_of(inputs);
  std::vector<rp_tensor> borrowed(output_count_, {.memory = RP_MEMORY_HOST});
  check(rp_runner_run(handle_.get(), views.data(), views.size(), borrowed.data(), borrowed.size()));
  std::vector<Tensor> outputs;
  outputs.reserve(borrowed.size());
  for (const rp_tensor& output : borrowed) {
    const std::shared_ptr<std::byte> no_owner;
    outputs.emplace_back(
        static_cast<DType>(output.dtype), Dims(output.shape, output.shape + output.rank),
        std::shared_ptr<std::byte>(no_owner, static_cast<std::byte*>(output.data)));
  }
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
