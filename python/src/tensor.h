#pragma once

#include <reprise/tensor.h>

#include <utility>
#include <vector>

#include "devices.h"

namespace reprise::python {

using Dims = std::vector<int64_t>;

/// One reference to an rp_array.
class Tensor {
 public:
  explicit Tensor(rp_array* array) : array_(array) {}
  Tensor(const Tensor& other) : array_(rp_array_retain(other.array_)) {}
  Tensor(Tensor&& other) noexcept : array_(std::exchange(other.array_, nullptr)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(array_, other.array_);
    return *this;
  }
  ~Tensor() { rp_array_release(array_); }

  /// What `create` writes through its last parameter.
  template <class Create, class... Args>
  static Tensor from(Create create, Args... arguments) {
    rp_array* array = nullptr;
    check(create(arguments..., &array));
    return Tensor(array);
  }

  rp_array* get() const { return array_; }
  const rp_array_info* operator->() const { return rp_array_describe(array_); }

  /// Of a dense tensor.
  rp_tensor view() const {
    rp_tensor tensor{};
    check(rp_array_as_tensor(array_, &tensor));
    return tensor;
  }
  /// These block.
  Tensor dense_copy_in(rp_pool* pool) const {
    const WithoutGil unlocked;
    return from(rp_array_to, array_, pool, RP_UNDEFINED, nullptr);
  }
  Tensor dense_copy_on(rp_device* device) const { return dense_copy_in(pool_of(device)); }

 private:
  rp_array* array_;
};

}  // namespace reprise::python
