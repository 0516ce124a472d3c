#include "loaders/onnx/tensor_proto.h"

#include <onnx-ml.pb.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "loaders/onnx/limits.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr Status kInvalid = Status::kInvalidModel;

size_t parse_count(const std::string& key, const std::string& value) {
  size_t count = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), count);
  require(error == std::errc() && *end == 0, kInvalid, "its external {} '{}' is not a number", key,
          value);
  return count;
}

/// A file packs elements of under 8 bits, the first in a byte's low bits.
int64_t bytes_in_file(DType dtype, const Dims& shape) {
  return (element_count(shape) * bit_width(dtype) + 7) / 8;
}

Tensor unpacked(DType dtype, const Dims& shape, const std::byte* packed) {
  const int bits = bit_width(dtype);
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  Tensor tensor(dtype, shape);
  for (int64_t at = 0; std::byte& element : std::span(tensor.data(), tensor.count())) {
    element = packed[at / 8] >> at % 8 & mask;
    at += bits;
  }
  return tensor;
}

Tensor from_bytes(DType dtype, const Dims& shape, std::shared_ptr<std::byte> data, size_t size,
                  bool must_copy = false) {
  const size_t needed = bytes_in_file(dtype, shape);
  require(size == needed, kInvalid, "{} {} needs {} bytes of data, but there are {}", dtype, shape,
          needed, size);
  if (bit_width(dtype) < 8) return unpacked(dtype, shape, data.get());
  const bool is_aligned = reinterpret_cast<uintptr_t>(data.get()) % size_of(dtype) == 0;
  if (dtype != DType::kBool && is_aligned && !must_copy) return {dtype, shape, std::move(data)};
  Tensor copy(dtype, shape);
  std::transform(data.get(), data.get() + size, copy.data(), [&](std::byte byte) {
    return dtype == DType::kBool ? std::min(byte, std::byte{1}) : byte;
  });
  return copy;
}

Tensor from_external(const onnx::TensorProto& proto, DType dtype, const Dims& shape,
                     ExternalData& external) {
  std::string location;
  size_t offset = 0;
  size_t length = bytes_in_file(dtype, shape);
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry.key(), entry.value());
    if (entry.key() == "length") length = parse_count(entry.key(), entry.value());
  }
  const MappedFile& file = external.open(location);
  require(offset <= file.size && length <= file.size - offset, kInvalid,
          "it needs {} bytes at offset {} of {}, which has only {}", length, offset, location,
          file.size);
  // An index that lowering has found in range is not checked again, so it must not change.
  const bool may_be_index = is_integer(dtype) && size_of(dtype) > 1;
  const bool must_copy = may_be_index || external.tensors == ExternalData::Tensors::kCopied;
  Tensor tensor;
  read_mapped({&file, 1}, [&] {
    tensor = from_bytes(dtype, shape, {file.data, file.data.get() + offset}, length, must_copy);
  });
  return tensor;
}

template <class Field>
Tensor from_field(DType dtype, const Dims& shape, const Field& field) {
  require(field.size() == element_count(shape), kInvalid,
          "the shape {} needs {} values, but there are {}", shape, element_count(shape),
          field.size());
  Tensor tensor(dtype, shape);
  visit_dtype(dtype, [&]<class T>(T) {
    std::ranges::transform(field, tensor.data_as<T>(), [](auto value) {
      if constexpr (std::is_class_v<T>) {
        return bits_as<T>(static_cast<decltype(T::bits)>(value));
      } else {
        return static_cast<T>(value);
      }
    });
  });
  return tensor;
}

}  // namespace

const MappedFile& ExternalData::open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (!folder_) fail(kInvalid, "its data is in the file '{}', but no folder was given", location);
  return files_.emplace(location, folder_->open(location)).first->second;
}

std::vector<MappedFile> ExternalData::files_in_use() const {
  std::vector<MappedFile> used;
  for (const auto& [location, file] : files_) {
    read_mapped({&file, 1}, [&, &file = file] {
      if (file.mapping != nullptr && file.data.use_count() > 1) used.push_back(file);
    });
  }
  return used;
}

void ExternalData::reserve_for_sparse(int64_t bytes) {
  constexpr int64_t kMostBytes = int64_t{1} << 31;  // as if they were written out in the file
  require(bytes <= kMostBytes - sparse_bytes_, Status::kUnsupported,
          "the sparse tensors expand to more than {} bytes", kMostBytes);
  sparse_bytes_ += bytes;
}

DType dtype_from_onnx(int64_t code) {
  if (const auto dtype = dtype_from_code(code)) return *dtype;
  require(code > 0 && code <= onnx::TensorProto::DataType_MAX, kInvalid,
          "{} is not an ONNX element type", code);
  fail(Status::kUnsupported, "the element type {} is not supported",
       onnx::TensorProto::DataType_Name(static_cast<int>(code)));
}

Tensor take_tensor(onnx::TensorProto& proto, ExternalData& external) {
  const DType dtype = dtype_from_onnx(proto.data_type());
  check_rank(proto.dims_size());
  const Dims shape(proto.dims().begin(), proto.dims().end());
  if (dtype == DType::kString)
    return Tensor::from_strings(shape, {proto.string_data().begin(), proto.string_data().end()});
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    return from_external(proto, dtype, shape, external);
  }
  if (proto.has_raw_data()) {
    const auto raw = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
    return from_bytes(dtype, shape, {raw, reinterpret_cast<std::byte*>(raw->data())}, raw->size());
  }
  if (bit_width(dtype) < 8) {
    const Tensor bytes =
        from_field(DType::kUInt8, {bytes_in_file(dtype, shape)}, proto.int32_data());
    return unpacked(dtype, shape, bytes.data());
  }
  switch (dtype) {
    case DType::kFloat32: return from_field(dtype, shape, proto.float_data());
    case DType::kFloat64: return from_field(dtype, shape, proto.double_data());
    case DType::kInt64: return from_field(dtype, shape, proto.int64_data());
    case DType::kUInt32:
    case DType::kUInt64: return from_field(dtype, shape, proto.uint64_data());
    default: return from_field(dtype, shape, proto.int32_data());
  }
}

Tensor take_tensor(onnx::SparseTensorProto& proto, ExternalData& external) {
  const Tensor values = take_tensor(*proto.mutable_values(), external);
  require(values.dtype() != DType::kString, Status::kUnsupported,
          "a sparse tensor of strings is not supported");
  check_rank(proto.dims_size());
  const Dims shape(proto.dims().begin(), proto.dims().end());
  external.reserve_for_sparse(element_count(shape) * size_of(values.dtype()));
  Tensor dense(values.dtype(), shape);
  std::memset(dense.data(), 0, dense.bytes());
  if (values.count() == 0) return dense;
  // An index is either flat, or a coordinate for each axis.
  const Tensor indices = take_tensor(*proto.mutable_indices(), external);
  const Dims extents = indices.shape().size() == 2 ? dense.shape() : Dims{dense.count()};
  require(indices.count() == values.count() * std::ssize(extents), kInvalid,
          "{} values have indices of the shape {}", values.count(), indices.shape());
  const int64_t width = size_of(values.dtype());
  for (int64_t value = 0, next = 0; value < values.count(); ++value) {
    int64_t at = 0;
    for (const int64_t extent : extents) {
      const int64_t index = indices.integer_at(next++);
      require(index >= 0 && index < extent, kInvalid, "the index {} is outside the shape {}", index,
              dense.shape());
      at = at * extent + index;
    }
    std::memcpy(dense.data() + at * width, values.data() + value * width, width);
  }
  return dense;
}

}  // namespace reprise
