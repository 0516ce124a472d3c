#include "toolkit/transfer.h"

#include <cstring>

#include "ops/primitives/map/cpu.h"
#include "runtime/support/error.h"
#include "runtime/tensors/elements.h"
#include "toolkit/submission.h"

namespace reprise {
namespace {

Strided strided(const Array& array) {
  return {array.data, array.dtype, array.shape, array.strides};
}

void scatter_on_host(const Strided& to, const std::byte* dense) {
  const int64_t size = size_of(to.dtype);
  for (int64_t row = 0; row < to.rows(); ++row) {
    std::byte* start = to.data + to.offset_of(row, to.shape.size() - 1) * size;
    for (int64_t column = 0; column < to.columns(); ++column, dense += size)
      std::memcpy(start + column * to.strides.back() * size, dense, size);
  }
}

void copy_on_host(const Strided& to, bool is_dense, const Strided& from) {
  const Tensor scratch = is_dense ? Tensor() : Tensor(to.dtype, to.shape);
  const Strided dense{is_dense ? to.data : scratch.data(), to.dtype, to.shape,
                      dense_strides(to.shape)};
  run_formula(Formula::of_input(from.dtype), {&from, 1}, nullptr, dense, {});
  if (!is_dense) scatter_on_host(to, dense.data);
}

void fill_on_host(const Strided& to, bool is_dense, double first, double step) {
  std::vector<double> values(step == 0 ? 1 : to.count(), first);
  for (size_t index = 1; index < values.size(); ++index)
    values[index] = first + static_cast<double>(index) * step;
  const Tensor made = Tensor::from_doubles(to.dtype, {std::ssize(values)}, values);
  copy_on_host(to, is_dense,
               {made.data(), to.dtype, to.shape,
                step == 0 ? Dims(to.shape.size(), 0) : dense_strides(to.shape)});
}

Array scratch_on(Device& device, DType dtype, const Dims& shape, Stream& stream) {
  return Array::allocate(device.default_pool(), dtype, shape, &stream);
}

/// The same view of a copy, on the stream's GPU, of all the memory that `from` spans.
Array brought_over(const Array& from, Stream& stream) {
  const std::span<std::byte> extent = from.extent();
  const int64_t size = size_of(from.dtype);
  const Array all = scratch_on(stream.device, from.dtype, {std::ssize(extent) / size}, stream);
  stream.copy(all.data, extent.data(), extent.size());
  return all.view(from.shape, from.strides, (from.data - extent.data()) / size);
}

// A GPU does all the converting and gathering, so that the host only ever moves bytes.
void transfer(const Array& to, const Array& from, Stream& stream) {
  const auto is_here = [&](const Array& array) { return &array.device() == &stream.device; };
  if (to.overlaps(from))
    return transfer(to, dense_copy(from, from.device().default_pool(), to.dtype, &stream), stream);
  if (to.device().is_cpu() && from.device().is_cpu())
    return stream.call(std::bind_front(copy_on_host, strided(to), to.is_dense(), strided(from)));
  if (to.dtype == from.dtype && to.is_dense() && from.is_dense())
    return stream.copy(to.data, from.data, to.bytes());
  if (!is_here(from)) return transfer(to, brought_over(from, stream), stream);
  if (is_here(to)) return copy_on_gpu(to, from, stream);
  const Array ready =
      scratch_on(to.is_dense() ? stream.device : to.device(), to.dtype, to.shape, stream);
  transfer(ready, from, stream);
  transfer(to, ready, stream);
}

}  // namespace

void require_fill_value(double value, DType dtype) {
  require(fits(value, dtype), Status::kInvalidArgument, "{} cannot hold the value {}", dtype,
          value);
}

void fill(const Array& to, double first, double step, Stream* stream) {
  to.require_writable("the array to fill");
  // The first two values show any fraction, and the last is the other extreme.
  for (const int64_t index : {int64_t{0}, int64_t{1}, to.count() - 1}) {
    if (index >= 0 && index < to.count())
      require_fill_value(first + static_cast<double>(index) * step, to.dtype);
  }
  Submission work(stream, to.device());
  work.use(to);
  if (to.count() == 0) return;
  if (to.device().is_cpu()) {
    work.stream().call(std::bind_front(fill_on_host, strided(to), to.is_dense(), first, step));
  } else {
    fill_on_gpu(to, first, step, work.stream());
  }
  work.finish();
}

void copy(const Array& to, const Array& from, Stream* stream) {
  to.require_writable("the array to copy to");
  Submission work(stream, to.device().is_cpu() ? from.device() : to.device());
  // The driver may read pageable memory during the call, ahead of the stream's earlier work.
  const bool is_read_at_once = from.device().is_cpu() && !to.device().is_cpu() &&
                               from.storage->kind == MemoryKind::kDevice &&
                               !work.stream().is_capturing();
  if (is_read_at_once) from.storage->lease.lead(from.device().default_stream());
  work.use(to);
  work.use(from);
  const Array source = from.broadcast(to.shape);
  if (to.count() > 0) transfer(to, source, work.stream());
  work.finish();
}

Array dense_copy(const Array& from, Pool& pool, DType dtype, Stream* stream) {
  Array result = Array::allocate(pool, dtype, from.shape, stream);
  copy(result, from, stream);
  return result;
}

}  // namespace reprise
