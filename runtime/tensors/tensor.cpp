#include "runtime/tensors/tensor.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/support/error.h"

namespace reprise {
namespace {

template <class From>
Tensor converted(DType dtype, Dims shape, std::span<const From> values) {
  Tensor tensor(dtype, std::move(shape));
  require(tensor.count() == std::ssize(values), Status::kInvalidArgument,
          "{} values do not fill the shape {}", values.size(), tensor.shape());
  visit_dtype(dtype, [&]<class T>(T) {
    std::ranges::transform(values, tensor.data_as<T>(), convert<T, From>);
  });
  return tensor;
}

template <class To>
To element(const Tensor& tensor, int64_t index) {
  return visit_dtype(tensor.dtype(),
                     [&]<class T>(T) { return convert<To>(tensor.data_as<T>()[index]); });
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  constexpr int64_t kLimit = int64_t{1} << 56;
  int64_t count = 1;
  bool empty = false;
  for (const int64_t dim : shape) {
    if (dim < 0) throw ShapeError(text("the shape {} has a negative dimension", shape));
    empty |= dim == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(dim, 1), &count) || count >= kLimit)
      throw ShapeError(text("the shape {} has too many elements", shape));
  }
  return empty ? 0 : count;
}

Dims dense_strides(std::span<const int64_t> shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::shared_ptr<std::byte> allocate_host(int64_t bytes) {
  constexpr int64_t kAlignment = 64;
  void* memory = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  require(memory != nullptr, Status::kOutOfMemory, "cannot allocate {} bytes of host memory",
          bytes);
  return {static_cast<std::byte*>(memory), std::free};
}

Tensor::Tensor(DType dtype, Dims shape)
    : dtype_(dtype), shape_(std::move(shape)), storage_(allocate_host(bytes())) {}

Tensor::Tensor(DType dtype, Dims shape, std::shared_ptr<std::byte> storage)
    : dtype_(dtype), shape_(std::move(shape)), storage_(std::move(storage)) {}

Tensor Tensor::from_doubles(DType dtype, Dims shape, std::span<const double> values) {
  return converted(dtype, std::move(shape), values);
}

Tensor Tensor::from_integers(DType dtype, Dims shape, std::span<const int64_t> values) {
  return converted(dtype, std::move(shape), values);
}

Tensor Tensor::from_strings(Dims shape, std::vector<std::string> values) {
  require(element_count(shape) == std::ssize(values), Status::kInvalidArgument,
          "{} strings do not fill the shape {}", values.size(), shape);
  struct Storage {
    std::vector<std::string> strings;
    Tensor pointers;
  };
  const auto storage =
      std::make_shared<Storage>(Storage{std::move(values), {DType::kString, shape}});
  auto* next = storage->pointers.data_as<const char*>();
  for (const std::string& value : storage->strings) {
    require(value.find('\0') == std::string::npos, Status::kInvalidArgument,
            "a string holds a zero byte");
    *next++ = value.c_str();
  }
  return {DType::kString, std::move(shape), {storage, storage->pointers.data()}};
}

double Tensor::double_at(int64_t index) const { return element<double>(*this, index); }
int64_t Tensor::integer_at(int64_t index) const { return element<int64_t>(*this, index); }

std::string_view Tensor::string_at(int64_t index) const {
  const char* value = data_as<const char*>()[index];
  return value != nullptr ? value : "";
}

}  // namespace reprise
