#include <algorithm>
#include <cmath>

#include "api/arrays.h"
#include "toolkit/transfer.h"

using namespace reprise;
using api::dims_of;
using api::dtype_of;
using api::given;
using api::guarded;
using api::stream_of;

namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

template <class Make>
rp_status produce_array(rp_array** result, const Make& make) {
  return api::produce(result, "array", [&] { return api::handle_of(make()); });
}

const Array& contents(const rp_array* array, const char* name = "array") {
  return given(array, name).array;
}

Array allocate(rp_pool* pool, rp_dtype dtype, Dims shape, rp_stream* stream) {
  return Array::allocate(*given(pool, "pool").pool, dtype_of(dtype), std::move(shape),
                         stream_of(stream));
}

/// Dense host memory, for the length of one call.
Array lent(const void* data, DType dtype, const Dims& shape) {
  return Array::wrap(Device::cpu(), const_cast<void*>(data), dtype, shape, dense_strides(shape),
                     nullptr);
}

}  // namespace

rp_status rp_array_empty(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                         rp_stream* stream, rp_array** array) {
  return produce_array(
      array, [&] { return allocate(pool, dtype, dims_of(shape, rank, "shape"), stream); });
}

rp_status rp_array_zeros(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                         rp_stream* stream, rp_array** array) {
  return rp_array_full(pool, dtype, rank, shape, 0, stream, array);
}

rp_status rp_array_ones(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                        rp_stream* stream, rp_array** array) {
  return rp_array_full(pool, dtype, rank, shape, 1, stream, array);
}

rp_status rp_array_full(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                        double value, rp_stream* stream, rp_array** array) {
  return produce_array(array, [&] {
    Array made = allocate(pool, dtype, dims_of(shape, rank, "shape"), stream);
    fill(made, value, 0, stream_of(stream));
    return made;
  });
}

rp_status rp_array_arange(rp_pool* pool, rp_dtype dtype, double start, double stop, double step,
                          rp_stream* stream, rp_array** array) {
  return produce_array(array, [&] {
    const double count = std::ceil((stop - start) / step);
    require(std::isfinite(count) && std::isfinite(step) && count < 0x1p56, kInvalid,
            "the range from {} to {} in steps of {} cannot be counted", start, stop, step);
    const double reach = std::max({std::abs(start), std::abs(stop), std::abs(stop - start)});
    require(reach < 0x1p53 || !is_integer(dtype_of(dtype)), kInvalid,
            "the range from {} to {} reaches 2^53, where doubles skip integers", start, stop);
    Array made = allocate(pool, dtype, {static_cast<int64_t>(std::max(count, 0.0))}, stream);
    fill(made, start, step, stream_of(stream));
    return made;
  });
}

rp_status rp_array_from_host(rp_pool* pool, rp_dtype dtype, size_t rank, const int64_t* shape,
                             const void* data, rp_stream* stream, rp_array** array) {
  return produce_array(array, [&] {
    Pool& target = *given(pool, "pool").pool;
    Array source = lent(data, dtype_of(dtype), dims_of(shape, rank, "shape"));
    // A GPU's stream may read after the caller has freed the data.
    if (stream != nullptr && !stream->stream->device.is_cpu())
      source = dense_copy(source, Device::cpu().default_pool(), source.dtype, nullptr);
    return dense_copy(source, target, source.dtype, stream_of(stream));
  });
}

rp_status rp_array_wrap(rp_device* device, void* data, rp_dtype dtype, size_t rank,
                        const int64_t* shape, const int64_t* strides, void* user,
                        rp_callback release, rp_array** array) {
  return guarded([&] {
    const KeepAlive owner = api::releaser(user, release);
    given(array, "array") = nullptr;
    const Dims sizes = dims_of(shape, rank, "shape");
    element_count(sizes);
    *array = api::handle_of(Array::wrap(
        api::device_of(device), data, dtype_of(dtype), sizes,
        strides != nullptr ? dims_of(strides, rank, "strides") : dense_strides(sizes), owner));
  });
}

rp_array* rp_array_retain(rp_array* array) {
  if (array != nullptr) ++array->references;
  return array;
}

void rp_array_release(rp_array* array) {
  if (array != nullptr && --array->references == 0) delete array;
}

const rp_array_info* rp_array_describe(const rp_array* array) {
  return array != nullptr ? &array->info : nullptr;
}

rp_status rp_array_as_tensor(const rp_array* array, rp_tensor* tensor) {
  return api::produce(tensor, "tensor", [&] {
    const Array& x = contents(array);
    x.require_dense("an array that stands for a tensor");
    x.storage->require_open();
    return rp_tensor{.dtype = array->info.dtype,
                     .memory = x.device().is_cpu() ? RP_MEMORY_HOST : RP_MEMORY_DEVICE,
                     .rank = x.shape.size(),
                     .shape = x.shape.data(),
                     .data = x.data,
                     .bytes = static_cast<size_t>(x.bytes())};
  });
}

rp_status rp_array_slice(const rp_array* array, int axis, int64_t start, int64_t count,
                         int64_t step, rp_array** view) {
  return produce_array(view, [&] { return contents(array).slice(axis, start, count, step); });
}

rp_status rp_array_transpose(const rp_array* array, const int* axes, rp_array** view) {
  return produce_array(view, [&] {
    const Array& x = contents(array);
    return x.transpose(api::list_of(axes, x.shape.size(), "axes"));
  });
}

rp_status rp_array_reshape(const rp_array* array, size_t rank, const int64_t* shape,
                           rp_array** view) {
  return produce_array(view,
                       [&] { return contents(array).reshape(dims_of(shape, rank, "shape")); });
}

rp_status rp_array_broadcast(const rp_array* array, size_t rank, const int64_t* shape,
                             rp_array** view) {
  return produce_array(view, [&] {
    Array repeated = contents(array).broadcast(dims_of(shape, rank, "shape"));
    repeated.is_read_only = true;
    return repeated;
  });
}

rp_status rp_array_view(const rp_array* array, size_t rank, const int64_t* shape,
                        const int64_t* strides, int64_t offset, rp_array** view) {
  return produce_array(view, [&] {
    return contents(array).view(dims_of(shape, rank, "shape"), dims_of(strides, rank, "strides"),
                                offset);
  });
}

rp_status rp_array_copy(rp_array* to, const rp_array* from, rp_stream* stream) {
  return guarded([&] { copy(contents(to, "to"), contents(from, "from"), stream_of(stream)); });
}

rp_status rp_array_to(const rp_array* array, rp_pool* pool, rp_dtype dtype, rp_stream* stream,
                      rp_array** copy) {
  return produce_array(copy, [&] {
    const Array& x = contents(array);
    return dense_copy(x, *given(pool, "pool").pool,
                      dtype == RP_UNDEFINED ? x.dtype : dtype_of(dtype), stream_of(stream));
  });
}

rp_status rp_array_fill(rp_array* array, double value, rp_stream* stream) {
  return guarded([&] { fill(contents(array), value, 0, stream_of(stream)); });
}

rp_status rp_array_read(const rp_array* array, void* data, size_t bytes) {
  return guarded([&] {
    const Array& x = contents(array);
    require(bytes == static_cast<size_t>(x.bytes()), kInvalid,
            "the array has {} bytes, but there is room for {}", x.bytes(), bytes);
    copy(lent(data, x.dtype, x.shape), x, nullptr);
  });
}

rp_status rp_array_use_on(rp_array* array, rp_stream* stream) {
  return guarded([&] {
    Storage& storage = *contents(array).storage;
    Stream& user = stream != nullptr ? *stream->stream : Device::cpu().default_stream();
    storage.lease.lead(user);
    storage.use_on(user);
  });
}
