#include "request.h"

#include <algorithm>
#include <cstring>

namespace reprise::python {
namespace {

rp_dtype declared_dtype(const rp_model* model, const char* name) {
  for (size_t index = 0; index < rp_model_input_count(model); ++index) {
    const rp_value_info* input = rp_model_input(model, index);
    if (std::strcmp(input->name, name) == 0) return input->dtype;
  }
  return RP_UNDEFINED;
}

bool is_shape(nb::handle object) {
  return nb::isinstance<nb::tuple>(object) &&
         nb::isinstance(object, nb::module_::import_("reprise").attr("Shape"));
}

}  // namespace

Request::Request(const Model& model, const Inputs& inputs) : model_(model) {
  const nb::dict named = nb::isinstance<nb::dict>(inputs)
                             ? nb::borrow<nb::dict>(inputs)
                             : nb::borrow<nb::dict>(nb::builtins()["dict"](inputs));
  tensors_.reserve(named.size());
  names_.reserve(named.size());
  kept_.reserve(named.size());
  for (const auto [key, value] : named) {
    if (!nb::isinstance<nb::str>(key)) throw nb::type_error("an input's name must be a str");
    Py_ssize_t size = 0;
    const char* name = PyUnicode_AsUTF8AndSize(names_.emplace_back(nb::borrow(key)).ptr(), &size);
    if (name == nullptr) throw nb::python_error();
    require(std::strlen(name) == static_cast<size_t>(size), "an input's name may not hold NUL");
    try {
      tensors_.emplace_back(input_from(name, nb::borrow(value))).name = name;
    } catch (const Failure& failure) {
      throw Failure(failure.status == RP_INVALID_ARGUMENT ? RP_BAD_REQUEST : failure.status,
                    "the input '" + std::string(name) + "': " + failure.what());
    }
  }
}

rp_tensor Request::input_from(const char* name, nb::handle object) {
  if (is_numpy_array(object)) return input_from_array(object);
  if (std::optional<Tensor> tensor = shared(object)) return input_from_tensor(std::move(*tensor));
  const rp_dtype dtype = declared_dtype(model_.handle.get(), name);
  if (!is_shape(object)) return input_from_array(as_numpy_array(object, dtype));
  const Dims& shape = shapes_.emplace_back(nb::cast<Dims>(object));
  // For a name that the model lacks any dtype will do, and the library says what is wrong.
  return {.dtype = dtype != RP_UNDEFINED ? dtype : RP_FLOAT32,
          .rank = shape.size(),
          .shape = shape.data()};
}

rp_tensor Request::input_from_array(nb::handle array) {
  if (dtype_from(array.attr("dtype")) != RP_STRING) return input_from_tensor(from_numpy(array));
  Strings& strings = strings_.emplace_back(array);
  return {.dtype = RP_STRING,
          .rank = strings.shape.size(),
          .shape = strings.shape.data(),
          .data = static_cast<void*>(strings.pointers.data())};
}

rp_tensor Request::input_from_tensor(Tensor tensor) {
  const bool on_other_gpu = is_gpu(tensor->device) && tensor->device != model_.device;
  if (on_other_gpu || tensor->is_dense == 0) {
    {
      const WithoutGil unlocked;
      wait();
    }
    tensor = tensor.dense_copy_on(on_other_gpu ? model_.device : tensor->device);
  }
  return kept_.emplace_back(std::move(tensor)).view();
}

Tensor Request::place_in(nb::handle object) {
  std::optional<Tensor> tensor = is_numpy_array(object) ? from_numpy(object) : shared(object);
  require(tensor.has_value(), "the place for an output must be an array or a tensor");
  require((*tensor)->is_dense != 0 && (*tensor)->is_read_only == 0,
          "the place for an output must be dense, aligned and writable");
  require(!is_gpu((*tensor)->device) || (*tensor)->device == model_.device,
          "the place for an output must be on the model's device or on the CPU");
  return std::move(*tensor);
}

std::optional<Tensor> Request::shared(nb::handle object) {
  std::optional<Imported> imported;
  if (nb::isinstance<Tensor>(object)) {
    imported.emplace(*nb::inst_ptr<Tensor>(object));
    rp_device* device = imported->tensor->device;
    check_without_gil(
        [&] { return rp_array_use_on(imported->tensor.get(), default_stream(device)); });
  } else {
    imported = import_dlpack(object);
  }
  if (!imported) return std::nullopt;
  if (!is_gpu(model_.device) || imported->tensor->device != model_.device) {
    imported->make_ready_for(nullptr);
  } else {
    follow(imported->stream);
  }
  return std::move(imported->tensor);
}

void Request::follow(intptr_t stream) {
  if (std::ranges::count(streams_, stream) == 0) streams_.push_back(stream);
}

// On the host, because an input whose values decide a shape is read before anything is launched.
void Request::wait() const {
  for (const intptr_t stream : streams_)
    check(rp_stream_synchronize(wrap_stream(model_.device, stream).get()));
}

}  // namespace reprise::python
