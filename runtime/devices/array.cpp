#include "runtime/devices/array.h"

#include <algorithm>

#include "runtime/devices/device.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;
constexpr int64_t kFarthest = int64_t{1} << 56;  // elements, so that bytes cannot overflow

/// The offsets of a view's lowest element, and of the one past its highest.
std::pair<int64_t, int64_t> reach(const Dims& shape, const Dims& strides) {
  if (element_count(shape) == 0) return {0, 0};
  int64_t low = 0;
  int64_t high = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t span = 0;
    const bool fits = !__builtin_mul_overflow(shape[axis] - 1, strides[axis], &span) &&
                      span > -kFarthest && span < kFarthest;
    if (fits) (span < 0 ? low : high) += span;
    require(fits && high - low < kFarthest, kInvalid, "the strides {} are too large", strides);
  }
  return {low, high};
}

bool repeats_elements(const Dims& shape, const Dims& strides) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return element_count(shape) > 0;
  }
  return false;
}

void require_numbers(DType dtype) {
  require(dtype != DType::kString, Status::kUnsupported, "an array cannot hold strings");
}

}  // namespace

Storage::Storage(const std::shared_ptr<Pool::Block>& block)
    : Storage(
          block->pool->options.kind == MemoryKind::kPinned ? Device::cpu() : block->pool->device,
          block->pool->options.kind, {block->data, block->bytes}, block) {
  block_ = block.get();
}

Storage::Storage(Device& device, MemoryKind kind, std::span<std::byte> bytes, KeepAlive owner)
    : device(device), kind(kind), bytes(bytes), lease(std::move(owner)) {}

// With one stream, the pool can reuse the memory on it at once. With several, the lease waits.
Storage::~Storage() {
  try {
    if (block_ != nullptr) block_->last_user = lease.take_only_stream(block_->pool->device);
  } catch (const Error& error) {
    log(LogLevel::kDebug, "an array's streams could not be asked: {}", error.what());
  }
}

void Storage::require_open() const {
  require(access != Access::kInGraph, kInvalid,
          "an allocation node's array has memory only inside its graph");
  require(access == Access::kOpen, kInvalid,
          "the array has no memory now: it is unmapped, or was only lent");
}

void Storage::use_on(Stream& stream) {
  const bool is_captured = stream.is_capturing();
  if (!is_captured || access != Access::kInGraph) require_open();
  is_captured ? stream.keep_storage(shared_from_this()) : lease.note(stream);
}

Array Array::allocate(Pool& pool, DType dtype, Dims shape, Stream* stream) {
  require_numbers(dtype);
  // A graph must find the same memory at each launch.
  const bool is_ordered =
      stream != nullptr && &stream->device == &pool.device && !stream->is_capturing();
  const auto storage = std::make_shared<Storage>(
      pool.allocate(element_count(shape) * size_of(dtype), is_ordered ? stream : nullptr));
  if (is_ordered) {
    storage->lease.note(*stream);
  } else if (stream != nullptr) {
    storage->use_on(*stream);
  }
  Dims strides = dense_strides(shape);
  return {storage, storage->bytes.data(), dtype, std::move(shape), std::move(strides)};
}

Array Array::wrap(Device& device, void* data, DType dtype, Dims shape, Dims strides,
                  KeepAlive owner, std::optional<MemoryKind> kind) {
  require_numbers(dtype);
  Array array{nullptr, static_cast<std::byte*>(data), dtype, std::move(shape), std::move(strides)};
  const std::span<std::byte> extent = array.extent();
  array.is_read_only = repeats_elements(array.shape, array.strides);
  if (!extent.empty() && !kind) {
    require(data != nullptr, kInvalid, "an array of the shape {} needs data", array.shape);
    require(reinterpret_cast<uintptr_t>(data) % size_of(dtype) == 0, kInvalid,
            "the data is not aligned to its {} elements", dtype);
    kind = device.memory_kind(&extent.front());
    require(kind && device.memory_kind(&extent.back()), kInvalid,
            "{} cannot reach all of the array's memory", device);
  }
  array.storage = std::make_shared<Storage>(device, kind.value_or(MemoryKind::kDevice), extent,
                                            std::move(owner));
  return array;
}

bool Array::is_dense() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != expected) return count() == 0;
  }
  return true;
}

std::span<std::byte> Array::extent() const {
  const auto [low, high] = reach(shape, strides);
  return {data + low * size_of(dtype), static_cast<size_t>((high - low) * size_of(dtype))};
}

bool Array::overlaps(const Array& other) const {
  const std::span<std::byte> a = extent();
  const std::span<std::byte> b = other.extent();
  return std::max(a.data(), b.data()) < std::min(a.data() + a.size(), b.data() + b.size());
}

void Array::require_writable(std::string_view role) const {
  require(!is_read_only, kInvalid, "{} is read-only", role);
}

void Array::require_dense(std::string_view role) const {
  require(is_dense(), kInvalid, "{} must be dense, but has the shape {} and the strides {}", role,
          shape, strides);
}

Array Array::view(Dims new_shape, Dims new_strides, int64_t offset) const {
  const auto [low, high] = reach(new_shape, new_strides);
  if (low == high) offset = 0;
  const int64_t first = (data - storage->bytes.data()) / size_of(dtype);
  const int64_t all = std::ssize(storage->bytes) / size_of(dtype);
  require(low == high || (offset >= -first - low && offset <= all - first - high), kInvalid,
          "a view of the shape {} and the strides {} at the offset {} leaves its storage of {} "
          "elements",
          new_shape, new_strides, offset, all);
  const bool repeats = repeats_elements(new_shape, new_strides);
  return {storage,
          data + offset * size_of(dtype),
          dtype,
          std::move(new_shape),
          std::move(new_strides),
          is_read_only || repeats};
}

Array Array::slice(int axis, int64_t start, int64_t length, int64_t step) const {
  require(axis >= -rank() && axis < rank(), kInvalid, "axis {} is out of range for rank {}", axis,
          rank());
  if (axis < 0) axis += rank();
  const auto is_inside = [&](__int128 index) { return index >= 0 && index < shape[axis]; };
  require(step != 0 && length >= 0 &&
              (length == 0 || (is_inside(start) && is_inside(start + __int128{length - 1} * step))),
          kInvalid, "{} elements from {} in steps of {} are no slice of an axis of {}", length,
          start, step, shape[axis]);
  Dims new_shape = shape;
  Dims new_strides = strides;
  new_shape[axis] = length;
  if (length > 1) new_strides[axis] *= step;
  return view(new_shape, new_strides, length == 0 ? 0 : start * strides[axis]);
}

Array Array::transpose(std::span<const int> axes) const {
  Array result = *this;
  std::vector<bool> seen(shape.size());
  for (size_t index = 0; index < shape.size(); ++index) {
    const int axis = axes[index] < 0 ? axes[index] + rank() : axes[index];
    require(axis >= 0 && axis < rank() && !seen[axis], kInvalid, "{} is not an order of {} axes",
            axes, rank());
    seen[axis] = true;
    result.shape[index] = shape[axis];
    result.strides[index] = strides[axis];
  }
  return result;
}

Array Array::reshape(Dims new_shape) const {
  require_dense("an array that is reshaped");
  const Dims asked = new_shape;
  if (const auto open = std::ranges::find(new_shape, -1); open != new_shape.end()) {
    *open = 1;
    *open = count() / std::max<int64_t>(element_count(new_shape), 1);
  }
  require(element_count(new_shape) == count(), kInvalid, "the shape {} cannot become {}", shape,
          asked);
  return view(new_shape, dense_strides(new_shape), 0);
}

Array Array::broadcast(const Dims& new_shape) const {
  Dims new_strides(new_shape.size(), 0);
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    require(back <= new_shape.size() && (size == 1 || size == new_shape[new_shape.size() - back]),
            kInvalid, "the shape {} cannot be broadcast to {}", shape, new_shape);
    if (size != 1) new_strides[new_shape.size() - back] = strides[shape.size() - back];
  }
  return view(new_shape, new_strides, 0);
}

}  // namespace reprise
