#include "dlpack.h"

#include <dlpack/dlpack.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <reprise/dlpack.h>

#include <type_traits>

#include "numpy.h"

namespace reprise::python {
namespace {

using Versioned = DLManagedTensorVersioned;
using Pair = std::pair<int, int>;

// cudaStreamPerThread cannot be wrapped. But its work follows all earlier work on the default
// stream, and the reverse, so that stream stands in for it.
constexpr intptr_t kPerThreadStream = 2;

constexpr const char* kExchangeCapsule = "dlpack_exchange_api";

template <class Managed>
constexpr const char* kCapsule =
    std::is_same_v<Managed, Versioned> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kUsedCapsule =
    std::is_same_v<Managed, Versioned> ? "used_dltensor_versioned" : "used_dltensor";

template <class Managed>
void dispose(Managed* managed) {
  if (managed->deleter != nullptr) managed->deleter(managed);
}

/// The same tensor in the other of DLPack's two structs, which then owns the first.
template <class To, class From>
To* repackage(From* from) {
  auto* to = new To{};
  if constexpr (std::is_same_v<To, Versioned>) to->version = {1, 0};
  to->dl_tensor = from->dl_tensor;
  to->manager_ctx = from;
  to->deleter = [](To* self) {
    const std::unique_ptr<To> owned(self);
    dispose(static_cast<From*>(self->manager_ctx));
  };
  return to;
}

// ---- As a consumer ----

template <class Managed>
Managed* take_from(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), kCapsule<Managed>) == 0) return nullptr;
  void* managed = PyCapsule_GetPointer(capsule.ptr(), kCapsule<Managed>);
  PyCapsule_SetName(capsule.ptr(), kUsedCapsule<Managed>);
  return static_cast<Managed*>(managed);
}

const DLPackExchangeAPI* exchange_api_of(nb::handle type) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(type, name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kExchangeCapsule) == 0) return nullptr;
  const auto* header =
      static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), kExchangeCapsule));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION)
    header = header->prev_api;
  return reinterpret_cast<const DLPackExchangeAPI*>(header);
}

Imported import_by_table(const DLPackExchangeAPI& api, nb::handle object) {
  Versioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(object.ptr(), &managed) != 0)
    throw nb::python_error();
  const DLDevice device = managed->dl_tensor.device;
  Tensor tensor = Tensor::from(rp_array_from_dlpack, managed);
  void* stream = nullptr;
  if (is_gpu(tensor->device) &&
      api.current_work_stream(device.device_type, device.device_id, &stream) != 0)
    throw nb::python_error();
  const auto native = reinterpret_cast<intptr_t>(stream);
  if (native == kPerThreadStream) {  // only work that is queued is sure to follow it
    const Handle<rp_event> event = make(rp_event_release, rp_event_create, tensor->device, 0);
    check_without_gil([&] { return rp_event_record(event.get(), default_stream(tensor->device)); });
  }
  return {std::move(tensor), native == 0 || native == kPerThreadStream ? kDefaultStream : native};
}

// By the protocol, a stream of None is the default one. PyTorch takes it to mean no order at all.
nb::object capsule_of(nb::handle object) {
  const auto type = static_cast<int>(nb::int_(nb::object(object.attr("__dlpack_device__")()[0])));
  nb::object stream = nb::none();
  if (type == kDLCUDA || type == kDLCUDAManaged) stream = nb::int_(kDefaultStream);
  const nb::object method = object.attr("__dlpack__");
  try {
    return method("stream"_a = stream,
                  "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method("stream"_a = stream);  // from before DLPack 1.0
}

// ---- As a producer ----

Pair device_of(const Tensor& tensor) {
  if (tensor->kind == RP_MEMORY_KIND_PINNED) return {kDLCUDAHost, 0};
  if (!is_gpu(tensor->device)) return {kDLCPU, 0};
  return {tensor->kind == RP_MEMORY_KIND_MANAGED ? kDLCUDAManaged : kDLCUDA,
          rp_device_ordinal(tensor->device)};
}

rp_device* device_from(const Pair& device) {
  if (device.first == kDLCPU) return cpu();
  if (device.first != kDLCUDA) throw nb::buffer_error("tensors lie on the CPU or on a CUDA device");
  return device_named("cuda:" + std::to_string(device.second));
}

// The memory is reused only after the default stream's work, whichever stream the consumer names.
Versioned* export_on_stream(const Tensor& tensor, std::optional<intptr_t> stream) {
  constexpr intptr_t kUnordered = -1;
  const intptr_t native = stream.value_or(kDefaultStream);
  if (native < kUnordered) throw nb::value_error("a stream is None, -1, 1, 2 or a cudaStream_t");
  const WithoutGil unlocked;
  Handle<rp_stream> consumer;
  if (is_gpu(tensor->device)) {
    check(rp_array_use_on(tensor.get(), default_stream(tensor->device)));
    const bool is_default = native == kUnordered || native == kPerThreadStream;
    consumer = wrap_stream(tensor->device, is_default ? kDefaultStream : native);
  }
  Versioned* managed = nullptr;
  if (rp_array_to_dlpack(tensor.get(), consumer.get(), &managed) != RP_OK)
    throw nb::buffer_error(rp_last_error());
  return managed;
}

template <class Managed>
nb::object to_capsule(Managed* managed) {
  PyObject* capsule = PyCapsule_New(managed, kCapsule<Managed>, [](PyObject* unclaimed) {
    const nb::error_scope kept;
    if (auto* own = take_from<Managed>(unclaimed)) dispose(own);
  });
  if (capsule != nullptr) return nb::steal(capsule);
  dispose(managed);
  throw nb::python_error();
}

nb::object export_capsule(Tensor tensor, std::optional<intptr_t> stream,
                          std::optional<Pair> max_version, std::optional<Pair> device,
                          std::optional<bool> copy) {
  const bool moves = device && *device != device_of(tensor);
  if (moves && copy == false) throw nb::buffer_error("another device needs a copy of the tensor");
  const bool copies = moves || copy == true;
  if (copies) tensor = tensor.dense_copy_on(moves ? device_from(*device) : tensor->device);
  if (!max_version || max_version->first < 1) {
    if (tensor->is_read_only != 0)
      throw nb::buffer_error("a read-only tensor needs a consumer of DLPack 1.0 or later");
    return to_capsule(repackage<DLManagedTensor>(export_on_stream(tensor, stream)));
  }
  Versioned* managed = export_on_stream(tensor, stream);
  if (copies) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return to_capsule(managed);
}

// ---- The exchange API's table. Its work stream is always the default one. ----

template <class Work>
int reported(const Work& work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
    return -1;
  }
}

int export_object(void* object, Versioned** out) {
  return reported([&] {
    *out =
        export_on_stream(nb::cast<const Tensor&>(nb::handle(static_cast<PyObject*>(object))), {});
  });
}

int import_object(Versioned* managed, void** object) {
  return reported([&] {
    Tensor tensor = Tensor::from(rp_array_from_dlpack, managed);
    check(rp_array_use_on(tensor.get(), default_stream(tensor->device)));
    *object = nb::cast(std::move(tensor)).release().ptr();
  });
}

int describe_object(void* object, DLTensor* out) {
  Versioned* managed = nullptr;
  if (export_object(object, &managed) != 0) return -1;
  const Tensor& tensor = *nb::inst_ptr<Tensor>(static_cast<PyObject*>(object));
  *out = managed->dl_tensor;
  // These last as long as the tensor, which the export's own need not.
  out->shape = const_cast<int64_t*>(tensor->shape);
  out->strides = const_cast<int64_t*>(tensor->strides);
  dispose(managed);
  return 0;
}

/// The C API knows DLPack's dtypes, so an empty tensor is shown to it.
rp_dtype dtype_of(DLDataType dtype) {
  int64_t none = 0;
  Versioned empty{.version = {1, 0}, .dl_tensor = {nullptr, {kDLCPU, 0}, 1, dtype, &none}};
  return Tensor::from(rp_array_from_dlpack, &empty)->dtype;
}

// A consumer may call this without the GIL.
int allocate_like(DLTensor* prototype, Versioned** out, void* context,
                  void (*set_error)(void*, const char*, const char*)) {
  try {
    rp_device* device = device_from({prototype->device.device_type, prototype->device.device_id});
    const Tensor tensor = Tensor::from(rp_array_empty, pool_of(device), dtype_of(prototype->dtype),
                                       prototype->ndim, prototype->shape, default_stream(device));
    check(rp_array_to_dlpack(tensor.get(), default_stream(device), out));
    return 0;
  } catch (const std::exception& error) {
    set_error(context, "RuntimeError", error.what());
    return -1;
  }
}

int current_stream(DLDeviceType /*type*/, int32_t /*id*/, void** stream) {
  *stream = nullptr;
  return 0;
}

constexpr DLPackExchangeAPI kExchangeApi{
    .header = {{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, nullptr},
    .managed_tensor_allocator = allocate_like,
    .managed_tensor_from_py_object_no_sync = export_object,
    .managed_tensor_to_py_object_no_sync = import_object,
    .dltensor_from_py_object_no_sync = describe_object,
    .current_work_stream = current_stream};

}  // namespace

void Imported::make_ready_for(rp_stream* consumer) const {
  if (!is_gpu(tensor->device)) return;
  const WithoutGil unlocked;
  const Handle<rp_stream> producer = wrap_stream(tensor->device, stream);
  check(consumer != nullptr ? rp_stream_wait_stream(consumer, producer.get())
                            : rp_stream_synchronize(producer.get()));
}

std::optional<Imported> import_dlpack(nb::handle object) {
  if (const DLPackExchangeAPI* api = exchange_api_of(object.type()))
    return import_by_table(*api, object);
  if (!nb::hasattr(object, "__dlpack__")) return std::nullopt;
  const nb::object capsule = capsule_of(object);
  auto* managed = take_from<Versioned>(capsule);
  if (auto* old = take_from<DLManagedTensor>(capsule)) managed = repackage<Versioned>(old);
  if (managed == nullptr)
    throw nb::type_error("__dlpack__ did not return an unused DLPack capsule");
  return Imported{Tensor::from(rp_array_from_dlpack, managed)};
}

Tensor share(nb::handle object, const Stream* stream) {
  if (nb::isinstance<Tensor>(object)) {
    Tensor own = nb::cast<Tensor>(object);
    if (stream != nullptr) check(rp_array_use_on(own.get(), stream->handle.get()));
    return own;
  }
  if (is_numpy_array(object)) return from_numpy(object);
  const std::optional<Imported> imported = import_dlpack(object);
  if (!imported) return from_numpy(as_numpy_array(object));
  imported->make_ready_for(or_blocking(stream));
  return imported->tensor;
}

void add_dlpack_protocol(nb::class_<Tensor>& tensors) {
  tensors
      .def("__dlpack__", export_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig(
               "def __dlpack__(self, *, stream: typing.Any = None, "
               "max_version: tuple[int, int] | None = None, "
               "dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> typing.Any"))
      .def("__dlpack_device__", device_of);
  tensors.attr("__dlpack_c_exchange_api__") = nb::steal(
      PyCapsule_New(const_cast<DLPackExchangeAPI*>(&kExchangeApi), kExchangeCapsule, nullptr));
}

}  // namespace reprise::python
