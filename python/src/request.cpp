#include "request.h"

#include <algorithm>
#include <cstring>

namespace reprise::python {
namespace {

/// Null if the model has no such input.
const rp_value_info* declaration_of(const rp_model* model, const char* name) {
  for (const auto entry : {rp_model_input, rp_model_overridable}) {
    for (size_t index = 0; const rp_value_info* info = entry(model, index); ++index) {
      if (std::strcmp(info->name, name) == 0) return info;
    }
  }
  return nullptr;
}

bool is_list(nb::handle object) {
  return nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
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
  if (object.is_none()) return {.dtype = RP_UNDEFINED};
  if (std::optional<rp_tensor> tensor = input_with_dtype(object)) return *tensor;
  const rp_value_info* info = declaration_of(model_.handle.get(), name);
  if (info == nullptr) return {.dtype = RP_UNDEFINED};  // the library says what is wrong
  if (info->kind == RP_KIND_TENSOR) return input_of(info->dtype, object);
  if (info->kind != RP_KIND_SEQUENCE) return map_from(*info, object);
  require(is_list(object), "it must be a list of tensors");
  std::vector<rp_tensor> items;
  for (const nb::handle item : object) {
    const std::optional<rp_tensor> tensor = input_with_dtype(item);
    items.push_back(tensor ? *tensor : input_of(info->dtype, item));
  }
  return container(RP_SEQUENCE, std::move(items));
}

std::optional<rp_tensor> Request::input_with_dtype(nb::handle object) {
  if (is_numpy_array(object)) return input_from_array(object);
  if (std::optional<Tensor> tensor = shared(object)) return input_from_tensor(std::move(*tensor));
  return std::nullopt;
}

rp_tensor Request::input_of(rp_dtype dtype, nb::handle object) {
  if (!is_shape(object)) return input_from_array(as_numpy_array(object, dtype));
  Dims& shape = shapes_.emplace_back();
  require(nb::try_cast(object, shape), "a shape holds whole numbers below 2**63");
  return {.dtype = dtype, .rank = shape.size(), .shape = shape.data()};
}

rp_tensor Request::map_from(const rp_value_info& info, nb::handle object) {
  const bool is_one = info.kind == RP_KIND_MAP;
  const char* wanted = is_one ? "it must be a dict" : "it must be a list of dicts with equal keys";
  require(is_one || is_list(object), wanted);
  nb::list keys, rows;
  for (const nb::handle map : is_one ? nb::object(nb::make_tuple(object)) : nb::borrow(object)) {
    require(nb::isinstance<nb::dict>(map), wanted);
    if (rows.empty()) keys = nb::list(map);
    require(nb::len(map) == keys.size(), wanted);
    nb::list row;
    for (const nb::handle key : keys) {
      require(nb::borrow<nb::dict>(map).contains(key), wanted);
      row.append(map[key]);
    }
    rows.append(row);
  }
  nb::object values = as_numpy_array(rows, info.dtype);
  values = is_one ? nb::object(values[0]) : values.attr("reshape")(rows.size(), keys.size());
  return container(RP_MAP, {input_of(info.key_dtype, keys), input_from_array(values)});
}

rp_tensor Request::container(rp_dtype kind, std::vector<rp_tensor> items) {
  return {.dtype = kind,
          .rank = 1,
          .shape = shapes_.emplace_back(Dims{std::ssize(items)}).data(),
          .data = items_.emplace_back(std::move(items)).data()};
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
