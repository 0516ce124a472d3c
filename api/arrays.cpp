#include "api/arrays.h"

rp_array::rp_array(reprise::Array viewed)
    : array(std::move(viewed)),
      info{.data = array.data,
           .dtype = static_cast<rp_dtype>(array.dtype),
           .rank = array.shape.size(),
           .shape = array.shape.data(),
           .strides = array.strides.data(),
           .count = static_cast<size_t>(array.count()),
           .device = reprise::api::handle_of(array.device()),
           .kind = static_cast<rp_memory_kind>(array.storage->kind),
           .is_dense = array.is_dense() ? 1 : 0,
           .is_read_only = array.is_read_only ? 1 : 0} {}

namespace reprise::api {

Device& device_of(const rp_device* device) {
  return given(reinterpret_cast<Device*>(const_cast<rp_device*>(device)), "device");
}

DType dtype_of(rp_dtype dtype) {
  const std::optional<DType> known = dtype_from_code(dtype);
  if (!known) fail(Status::kInvalidArgument, "{} is not an rp_dtype", static_cast<int>(dtype));
  return *known;
}

std::vector<std::optional<Array>> arrays_of(rp_array* const* arrays, size_t count,
                                            const char* name) {
  std::vector<std::optional<Array>> found;
  for (const rp_array* array : list_of(arrays, count, name))
    found.push_back(array != nullptr ? std::optional(array->array) : std::nullopt);
  return found;
}

KeepAlive releaser(void* user, rp_callback release) {
  if (release == nullptr) return nullptr;
  // `user` may be null, and a null KeepAlive would not be kept.
  static constexpr char kNotNull = 0;
  return {&kNotNull, [=](const void*) { release(user); }};
}

std::function<void()> callback_of(rp_callback function, void* user, rp_callback release) {
  const KeepAlive owner = releaser(user, release);
  given(function, "function");
  return [function, user, owner] { function(user); };
}

}  // namespace reprise::api
