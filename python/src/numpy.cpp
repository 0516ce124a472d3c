#include "numpy.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>

namespace reprise::python {
namespace {

struct NumPy {
  nb::module_ module = nb::module_::import_("numpy");
  nb::object ndarray = module.attr("ndarray");
  // Each has the dtypes that have been used so far.
  std::map<rp_dtype, nb::object> dtypes;
  nb::dict codes;
};

// Never destroyed, since that would come after Python's end. No static guard: an import may let go
// of the GIL.
NumPy& numpy() {
  static NumPy* instance = nullptr;
  if (instance == nullptr) instance = new NumPy;
  return *instance;
}

/// RP_UNDEFINED unless it is the name of a dtype of numbers.
rp_dtype dtype_named(const std::string& name) {
  constexpr int kMostCodes = 32;
  for (int code = 0; code < kMostCodes; ++code) {
    const auto dtype = static_cast<rp_dtype>(code);
    if (rp_dtype_size(dtype) != 0 && dtype != RP_STRING && name == rp_dtype_name(dtype))
      return dtype;
  }
  return RP_UNDEFINED;
}

char kind_of(nb::handle dtype) { return nb::cast<std::string>(dtype.attr("kind")).at(0); }

void release_buffer(void* buffer) {
  const std::unique_ptr<Py_buffer> owned(static_cast<Py_buffer*>(buffer));
  with_gil([&] { PyBuffer_Release(owned.get()); });
}

bool is_aligned(const Py_buffer& buffer) {
  const auto fits = [&](Py_ssize_t bytes) { return bytes % buffer.itemsize == 0; };
  return fits(reinterpret_cast<Py_ssize_t>(buffer.buf)) &&
         std::all_of(buffer.strides, buffer.strides + buffer.ndim, fits);
}

}  // namespace

bool is_numpy_array(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(numpy().ndarray.ptr()));
}

rp_dtype dtype_from(nb::handle like) {
  const NumPy& np = numpy();
  if (PyObject* code = PyDict_GetItem(np.codes.ptr(), like.ptr()))
    return static_cast<rp_dtype>(PyLong_AsLong(code));
  // NumPy knows names such as bfloat16 only once ml_dtypes is imported.
  if (std::string name; nb::try_cast(like, name) && dtype_named(name) != RP_UNDEFINED)
    return dtype_named(name);
  const nb::object dtype = np.module.attr("dtype")(like);
  if (std::string_view("OSUT").find(kind_of(dtype)) != std::string_view::npos) return RP_STRING;
  const rp_dtype code = dtype_named(nb::cast<std::string>(dtype.attr("name")));
  if (code == RP_UNDEFINED)
    throw Failure(RP_INVALID_ARGUMENT,
                  std::string("there are no tensors of ") + nb::str(dtype).c_str());
  to_numpy_dtype(code);  // so that the next lookup is quick
  return code;
}

nb::handle to_numpy_dtype(rp_dtype dtype) {
  if (dtype == RP_UNDEFINED) return Py_None;
  NumPy& np = numpy();
  if (const auto found = np.dtypes.find(dtype); found != np.dtypes.end()) return found->second;
  if (dtype >= RP_BFLOAT16) nb::module_::import_("ml_dtypes");  // slow, and few models need it
  const nb::object made =
      np.module.attr("dtype")(dtype == RP_STRING ? "object" : rp_dtype_name(dtype));
  np.codes[made] = static_cast<int>(dtype);
  return np.dtypes.emplace(dtype, made).first->second;
}

nb::object as_numpy_array(nb::handle object, rp_dtype wanted) {
  if (is_numpy_array(object)) return nb::borrow(object);
  const nb::object as_array = numpy().module.attr("asarray");
  if (wanted == RP_STRING) return as_array(object, to_numpy_dtype(wanted));
  if (wanted == RP_UNDEFINED || nb::hasattr(object, "dtype")) return as_array(object);
  try {
    return nb::module_::import_("reprise._numbers")
        .attr("array_for")(object, to_numpy_dtype(wanted));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    throw Failure(RP_INVALID_ARGUMENT, nb::str(error.value()).c_str());
  }
}

Tensor from_numpy(nb::handle array) {
  const nb::object own_dtype = array.attr("dtype");
  const rp_dtype dtype = dtype_from(own_dtype);
  require(dtype != RP_STRING, "a tensor holds numbers, not text or objects");
  auto buffer = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(array.ptr(), buffer.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  const bool is_native =
      own_dtype.is(to_numpy_dtype(dtype)) || nb::cast<bool>(own_dtype.attr("isnative"));
  if (!is_native || !is_aligned(*buffer)) {
    PyBuffer_Release(buffer.get());
    const nb::object copy = array.attr("astype")(to_numpy_dtype(dtype), "C");
    copy.attr("flags").attr("writeable") = false;  // a write would not reach the caller's array
    return from_numpy(copy);
  }
  const Dims shape(buffer->shape, buffer->shape + buffer->ndim);
  Dims strides(buffer->strides, buffer->strides + buffer->ndim);
  for (int64_t& stride : strides) stride /= buffer->itemsize;
  const bool is_read_only = buffer->readonly != 0;
  void* data = buffer->buf;
  Tensor tensor = Tensor::from(rp_array_wrap, cpu(), data, dtype, shape.size(), shape.data(),
                               strides.data(), buffer.release(), release_buffer);
  if (!is_read_only) return tensor;
  return Tensor::from(rp_array_broadcast, tensor.get(), shape.size(), shape.data());
}

nb::object to_numpy(const Tensor& tensor) {
  check_without_gil([&] { return rp_array_use_on(tensor.get(), nullptr); });
  const std::vector<size_t> shape(tensor->shape, tensor->shape + tensor->rank);
  const nb::handle dtype = to_numpy_dtype(tensor->dtype);
  if (tensor->count == 0) return numpy().module.attr("empty")(shape, dtype);
  const nb::dlpack::dtype bits{static_cast<uint8_t>(nb::dlpack::dtype_code::UInt),
                               static_cast<uint8_t>(rp_dtype_size(tensor->dtype) * 8), 1};
  nb::object array =
      nb::ndarray<nb::numpy>(tensor->data, shape.size(), shape.data(),
                             nb::cast(tensor, nb::rv_policy::copy), tensor->strides, bits)
          .cast()
          .attr("view")(dtype);
  if (tensor->is_read_only != 0) array.attr("flags").attr("writeable") = false;
  return array;
}

Strings::Strings(nb::handle array) : shape(nb::cast<Dims>(array.attr("shape"))) {
  for (const nb::handle element : array.attr("flat")) {
    if (nb::isinstance<nb::bytes>(element)) {
      const auto bytes = nb::borrow<nb::bytes>(element);
      texts.emplace_back(bytes.c_str(), bytes.size());
    } else {
      require(nb::try_cast(element, texts.emplace_back()),
              "an array of objects must hold only str or bytes");
    }
  }
  for (const std::string& text : texts) pointers.push_back(c_text(text));
}

nb::object strings_to_numpy(const rp_tensor& tensor) {
  const Dims shape(tensor.shape, tensor.shape + tensor.rank);
  nb::object array = numpy().module.attr("empty")(shape, to_numpy_dtype(RP_STRING));
  const nb::object flat = array.attr("flat");
  const auto* texts = static_cast<const char* const*>(tensor.data);
  const auto count = nb::cast<size_t>(array.attr("size"));
  for (size_t index = 0; index < count; ++index)
    flat[nb::int_(index)] = to_str(texts[index] != nullptr ? texts[index] : "");
  return array;
}

}  // namespace reprise::python
