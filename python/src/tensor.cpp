// The class Tensor, and the functions that make one.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "dlpack.h"
#include "number.h"
#include "numpy.h"

namespace reprise::python {
namespace {

using Shape = std::variant<int64_t, Dims>;
/// A device's label stands for its default pool.
using DeviceOrPool = std::variant<std::string, Pool>;
using Tuple = nb::typed<nb::tuple, int64_t, nb::ellipsis>;

Dims dims_of(const Shape& shape) {
  return shape.index() == 0 ? Dims{std::get<0>(shape)} : std::get<1>(shape);
}

rp_pool* pool_at(const DeviceOrPool& place) {
  return place.index() == 0 ? pool_of(device_named(std::get<0>(place)))
                            : std::get<1>(place).handle.get();
}

Tuple to_tuple(const int64_t* values, size_t count) {
  return Tuple(nb::tuple(nb::cast(Dims(values, values + count))));
}

Tuple shape_of(const Tensor& tensor) { return to_tuple(tensor->shape, tensor->rank); }

Tensor without_axis(const Tensor& tensor, size_t axis) {
  Dims shape(tensor->shape, tensor->shape + tensor->rank);
  Dims strides(tensor->strides, tensor->strides + tensor->rank);
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  strides.erase(strides.begin() + static_cast<ptrdiff_t>(axis));
  return Tensor::from(rp_array_view, tensor.get(), shape.size(), shape.data(), strides.data(), 0);
}

Tensor index(Tensor tensor, nb::handle key) {
  const nb::tuple keys =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  int axis = 0;
  for (const nb::handle part : keys) {
    if (axis >= static_cast<int>(tensor->rank)) throw nb::index_error("there are too many indices");
    const int64_t size = tensor->shape[axis];
    if (nb::isinstance<nb::slice>(part)) {
      const auto [start, stop, step, count] = nb::borrow<nb::slice>(part).compute(size);
      tensor =
          Tensor::from(rp_array_slice, tensor.get(), axis++, count > 0 ? start : 0, count, step);
      continue;
    }
    int64_t at = 0;
    if (nb::isinstance<nb::bool_>(part) || !nb::try_cast(part, at))
      throw nb::type_error("a tensor's indices are integers and slices");
    if (at < -size || at >= size) throw nb::index_error("the index is out of range");
    tensor = without_axis(
        Tensor::from(rp_array_slice, tensor.get(), axis, at < 0 ? at + size : at, 1, 1), axis);
  }
  return tensor;
}

Tensor transpose(const Tensor& tensor, const std::optional<std::vector<int>>& axes) {
  std::vector<int> reversed(tensor->rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  require(!axes || axes->size() == tensor->rank, "there must be one entry for each axis");
  return Tensor::from(rp_array_transpose, tensor.get(), axes ? axes->data() : reversed.data());
}

Tensor copy_to(const Tensor& tensor, const std::optional<DeviceOrPool>& place, nb::handle dtype,
               const Stream* stream) {
  const rp_dtype wanted = dtype.is_none() ? RP_UNDEFINED : dtype_from(dtype);
  const WithoutGil unlocked;
  return Tensor::from(rp_array_to, tensor.get(), place ? pool_at(*place) : pool_of(tensor->device),
                      wanted, or_blocking(stream));
}

nb::object as_array(const Tensor& tensor, nb::handle dtype, std::optional<bool> copy) {
  const bool moves = is_gpu(tensor->device);
  if (moves && copy == false) throw nb::value_error("NumPy needs a copy of a tensor on a GPU");
  nb::object array = to_numpy(moves ? tensor.dense_copy_on(cpu()) : tensor);
  if (dtype.is_none() && (moves || copy != true)) return array;
  return nb::module_::import_("numpy").attr("array")(array, dtype,
                                                     "copy"_a = moves ? std::nullopt : copy);
}

void bind_class(nb::class_<Tensor> tensors) {
  tensors.def_prop_ro("shape", shape_of)
      .def_prop_ro(
          "strides", [](const Tensor& self) { return to_tuple(self->strides, self->rank); },
          "In elements.")
      .def_prop_ro("ndim", [](const Tensor& self) { return self->rank; })
      .def_prop_ro("size", [](const Tensor& self) { return self->count; })
      .def_prop_ro(
          "dtype", [](const Tensor& self) { return to_numpy_dtype(self->dtype); },
          nb::sig("def dtype(self, /) -> numpy.dtype[typing.Any]"))
      .def_prop_ro("device", [](const Tensor& self) { return rp_device_label(self->device); })
      .def_prop_ro(
          "address", [](const Tensor& self) { return reinterpret_cast<uintptr_t>(self->data); },
          "Of the first element.")
      .def_prop_ro("is_dense", [](const Tensor& self) { return self->is_dense != 0; })
      .def_prop_ro("is_read_only", [](const Tensor& self) { return self->is_read_only != 0; })
      .def("__len__",
           [](const Tensor& self) {
             if (self->rank == 0) throw nb::type_error("a tensor of rank 0 has no length");
             return self->shape[0];
           })
      .def("__bool__", [](const Tensor& self) { return nb::bool_(as_array(self, nb::none(), {})); })
      .def("__getitem__", index, "key"_a, "A view, by integers and slices.")
      .def("__repr__",
           [](const Tensor& self) {
             return nb::str("Tensor(shape={}, dtype={}, device='{}')")
                 .format(shape_of(self), rp_dtype_name(self->dtype), rp_device_label(self->device));
           })
      .def("__array__", as_array, "dtype"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __array__(self, dtype: numpy.typing.DTypeLike | None = None, "
                   "copy: bool | None = None) -> numpy.typing.NDArray[typing.Any]"))
      .def(
          "numpy", [](const Tensor& self) { return as_array(self, nb::none(), {}); },
          nb::sig("def numpy(self) -> numpy.typing.NDArray[typing.Any]"),
          "Shares the memory of a tensor on the CPU, and copies one on a GPU.")
      .def(
          "reshape",
          [](const Tensor& self, const Shape& shape) {
            const Dims dims = dims_of(shape);
            return Tensor::from(rp_array_reshape, self.get(), dims.size(), dims.data());
          },
          "shape"_a, "A view of a dense tensor. One dimension may be -1.")
      .def("transpose", transpose, "axes"_a = nb::none(),
           "A view; by default, of the axes reversed.")
      .def(
          "broadcast_to",
          [](const Tensor& self, const Dims& shape) {
            return Tensor::from(rp_array_broadcast, self.get(), shape.size(), shape.data());
          },
          "shape"_a, "A read-only view.")
      .def("to", copy_to, "device"_a = nb::none(), "dtype"_a = nb::none(), nb::kw_only(),
           "stream"_a = nb::none(), "A dense copy, on a device or in a pool.")
      .def(
          "copy_from",
          [](Tensor& self, const Tensor& source, const Stream* stream) {
            check(rp_array_copy(self.get(), source.get(), or_blocking(stream)));
          },
          "source"_a, nb::kw_only(), "stream"_a = nb::none(), kBlocks,
          "From any device, dtype and strides. The source is broadcast.")
      .def(
          "fill",
          [](Tensor& self, const Number& value, const Stream* stream) {
            check(rp_array_fill(self.get(), value.for_dtype(self->dtype), or_blocking(stream)));
          },
          "value"_a, nb::kw_only(), "stream"_a = nb::none(), kBlocks);
  add_dlpack_protocol(tensors);
}

/// Binds a function that takes `Leading`, and then a dtype, a device and a stream.
template <class... Leading, class Create, class... Names>
void bind_maker(nb::module_& module, const char* name, Create create, const Names&... names) {
  module.def(
      name,
      [create](Leading... leading, nb::handle dtype, const DeviceOrPool& place,
               const Stream* stream) {
        const rp_dtype code = dtype_from(dtype);
        const WithoutGil unlocked;
        return create(pool_at(place), code, or_blocking(stream), leading...);
      },
      names..., "dtype"_a = "float32", nb::kw_only(), "device"_a = "cpu", "stream"_a = nb::none());
}

void bind_makers(nb::module_& module) {
  for (const auto& [name, call] :
       {std::pair("empty", &rp_array_empty), std::pair("zeros", &rp_array_zeros),
        std::pair("ones", &rp_array_ones)}) {
    bind_maker<const Shape&>(
        module, name,
        [create = call](rp_pool* pool, rp_dtype dtype, rp_stream* stream, const Shape& shape) {
          const Dims dims = dims_of(shape);
          return Tensor::from(create, pool, dtype, dims.size(), dims.data(), stream);
        },
        "shape"_a);
  }
  bind_maker<const Shape&, const Number&>(
      module, "full",
      [](rp_pool* pool, rp_dtype dtype, rp_stream* stream, const Shape& shape,
         const Number& value) {
        const Dims dims = dims_of(shape);
        return Tensor::from(rp_array_full, pool, dtype, dims.size(), dims.data(),
                            value.for_dtype(dtype), stream);
      },
      "shape"_a, "value"_a);
  bind_maker<double, std::optional<double>, double>(
      module, "arange",
      [](rp_pool* pool, rp_dtype dtype, rp_stream* stream, double start, std::optional<double> stop,
         double step) {
        return Tensor::from(rp_array_arange, pool, dtype, stop ? start : 0, stop.value_or(start),
                            step, stream);
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = 1);
  for (const char* name : {"as_tensor", "from_dlpack"}) {
    module.def(name, share, "array"_a, nb::kw_only(), "stream"_a = nb::none(),
               "Shares the memory of a NumPy array or of any DLPack producer's tensor. It is ready "
               "in the order of `stream`, or else on return.");
  }
}

}  // namespace

void bind_tensors(nb::module_& module) {
  bind_class({module, "Tensor", "A strided view of shared memory on one device."});
  bind_makers(module);
}

}  // namespace reprise::python
