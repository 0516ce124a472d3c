#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/support/error.h"
#include "runtime/tensors/dtype.h"

namespace reprise {

using Dims = std::vector<int64_t>;

/// A shape has a negative dimension, or so many elements that its bytes could overflow.
class ShapeError : public Error {
 public:
  explicit ShapeError(const std::string& message) : Error(Status::kInvalidArgument, message) {}
};

/// The product of the dimensions. Throws a ShapeError.
int64_t element_count(std::span<const int64_t> shape);
Dims dense_strides(std::span<const int64_t> shape);

/// Aligned, uninitialised host memory. Fails with kOutOfMemory.
std::shared_ptr<std::byte> allocate_host(int64_t bytes);

/// A dense, row-major tensor in host memory. Copies share their storage.
class Tensor {
 public:
  Tensor() = default;
  /// Allocates, and leaves the elements uninitialised.
  Tensor(DType dtype, Dims shape);
  Tensor(DType dtype, Dims shape, std::shared_ptr<std::byte> storage);

  /// Converts `values`, one for each element, to `dtype`.
  static Tensor from_doubles(DType dtype, Dims shape, std::span<const double> values);
  static Tensor from_integers(DType dtype, Dims shape, std::span<const int64_t> values);
  /// The storage owns the strings. Fails with kInvalidArgument on one that holds a zero byte.
  static Tensor from_strings(Dims shape, std::vector<std::string> values);

  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  int64_t count() const { return element_count(shape_); }
  int64_t bytes() const { return count() * size_of(dtype_); }
  std::byte* data() const { return storage_.get(); }

  template <class T>
  T* data_as() const {
    return reinterpret_cast<T*>(data());
  }

  double double_at(int64_t index) const;
  int64_t integer_at(int64_t index) const;
  std::string_view string_at(int64_t index) const;

 private:
  DType dtype_ = DType::kFloat32;
  Dims shape_{0};
  std::shared_ptr<std::byte> storage_;
};

}  // namespace reprise
