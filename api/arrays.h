// The handles of the toolkit's C API that need no CUDA, and its common arguments.
#pragma once

#include "api/boundary.h"
#include "reprise/tensor.h"
#include "runtime/devices/array.h"
#include "runtime/devices/device.h"

struct rp_stream {
  std::shared_ptr<reprise::Stream> stream;
};

struct rp_event {
  std::shared_ptr<reprise::Event> event;
};

struct rp_pool {
  std::shared_ptr<reprise::Pool> pool;
  bool is_default = false;
};

struct rp_array {
  explicit rp_array(reprise::Array viewed);

  const reprise::Array array;
  const rp_array_info info;
  std::atomic<int64_t> references = 1;
};

namespace reprise::api {

struct ArrayRelease {
  void operator()(rp_array* array) const { rp_array_release(array); }
};
using ArrayHandle = std::unique_ptr<rp_array, ArrayRelease>;

inline rp_array* handle_of(Array array) { return new rp_array(std::move(array)); }
inline rp_device* handle_of(Device& device) { return reinterpret_cast<rp_device*>(&device); }

Device& device_of(const rp_device* device);
/// Null stays null.
inline Stream* stream_of(rp_stream* stream) {
  return stream != nullptr ? stream->stream.get() : nullptr;
}
DType dtype_of(rp_dtype dtype);
/// Null entries are missing.
std::vector<std::optional<Array>> arrays_of(rp_array* const* arrays, size_t count,
                                            const char* name);

template <class T>
std::span<T> list_of(T* items, size_t count, const char* name) {
  if (count > 0) given(items, name);
  return {items, count};
}

inline Dims dims_of(const int64_t* values, size_t count, const char* name) {
  const std::span<const int64_t> list = list_of(values, count, name);
  return {list.begin(), list.end()};
}

/// A struct that starts with its own size.
template <class T>
const T& sized(const T* pointer, const char* name) {
  require(given(pointer, name).struct_size == sizeof(T), Status::kInvalidArgument,
          "the struct_size of '{}' is {}, but this version of the library takes {}", name,
          pointer->struct_size, sizeof(T));
  return *pointer;
}

/// Sets `*result` to what `make` returns, or to nothing if it fails.
template <class T, class Make>
rp_status produce(T* result, const char* name, const Make& make) noexcept {
  return guarded([&] {
    given(result, name) = {};
    *result = make();
  });
}

/// Calls `release(user)` when it ends, unless that is null.
KeepAlive releaser(void* user, rp_callback release);
/// Calls `function(user)`, and holds a releaser.
std::function<void()> callback_of(rp_callback function, void* user, rp_callback release);

}  // namespace reprise::api
