#include "reprise/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>

#include "api/arrays.h"
#include "runtime/devices/device.h"

using namespace reprise;
using api::given;
using api::guarded;

namespace {

constexpr Status kUnsupported = Status::kUnsupported;

/// A dtype is its code together with its width.
constexpr std::pair<DType, DLDataTypeCode> kCodes[] = {
    {DType::kFloat32, kDLFloat},
    {DType::kFloat16, kDLFloat},
    {DType::kFloat64, kDLFloat},
    {DType::kBFloat16, kDLBfloat},
    {DType::kBool, kDLBool},
    {DType::kInt64, kDLInt},
    {DType::kInt32, kDLInt},
    {DType::kInt16, kDLInt},
    {DType::kInt8, kDLInt},
    {DType::kInt4, kDLInt},
    {DType::kInt2, kDLInt},
    {DType::kUInt64, kDLUInt},
    {DType::kUInt32, kDLUInt},
    {DType::kUInt16, kDLUInt},
    {DType::kUInt8, kDLUInt},
    {DType::kUInt4, kDLUInt},
    {DType::kUInt2, kDLUInt},
    {DType::kFloat8E4M3FN, kDLFloat8_e4m3fn},
    {DType::kFloat8E4M3FNUZ, kDLFloat8_e4m3fnuz},
    {DType::kFloat8E5M2, kDLFloat8_e5m2},
    {DType::kFloat8E5M2FNUZ, kDLFloat8_e5m2fnuz},
    {DType::kFloat8E8M0, kDLFloat8_e8m0fnu},
    {DType::kFloat4E2M1, kDLFloat4_e2m1fn},
};

DType dtype_of(const DLManagedTensorVersioned& managed) {
  const DLDataType type = managed.dl_tensor.dtype;
  const auto* found = std::ranges::find_if(kCodes, [&](const auto& entry) {
    return entry.second == type.code && bit_width(entry.first) == type.bits;
  });
  require(found != std::end(kCodes) && type.lanes == 1, kUnsupported,
          "there are no arrays of DLPack's type code {} with {} bits and {} lanes", int{type.code},
          int{type.bits}, type.lanes);
  require(type.bits >= 8 || (managed.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0,
          kUnsupported, "elements of {} must be padded to a byte each", found->first);
  return found->first;
}

DLDataType dlpack_type(DType dtype) {
  const auto* found = std::ranges::find(kCodes, dtype, &std::pair<DType, DLDataTypeCode>::first);
  require(found != std::end(kCodes), kUnsupported, "DLPack has no type for {}", dtype);
  return {static_cast<uint8_t>(found->second), static_cast<uint8_t>(bit_width(dtype)), 1};
}

Device& device_of(DLDevice device) {
  const DLDeviceType type = device.device_type;
  if (type == kDLCPU || type == kDLCUDAHost) return Device::cpu();
  require(type == kDLCUDA || type == kDLCUDAManaged, kUnsupported,
          "DLPack's device type {} is neither the CPU nor CUDA", static_cast<int>(type));
  return Device::gpu(device.device_id);
}

DLDevice dlpack_device(const Storage& storage) {
  if (storage.kind == MemoryKind::kPinned) return {kDLCUDAHost, 0};
  if (storage.device.is_cpu()) return {kDLCPU, 0};
  return {storage.kind == MemoryKind::kManaged ? kDLCUDAManaged : kDLCUDA, storage.device.ordinal};
}

Array import_array(const std::shared_ptr<DLManagedTensorVersioned>& managed) {
  require(managed->version.major == DLPACK_MAJOR_VERSION, kUnsupported,
          "the tensor is of DLPack {}, not of DLPack 1", managed->version.major);
  const DLTensor& tensor = managed->dl_tensor;
  require(tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr),
          Status::kInvalidArgument, "the tensor has the rank {} and no shape", tensor.ndim);
  Dims shape(tensor.shape, tensor.shape + tensor.ndim);
  element_count(shape);  // it refuses what is no shape
  Dims strides = tensor.strides != nullptr ? Dims(tensor.strides, tensor.strides + tensor.ndim)
                                           : dense_strides(shape);
  const DType dtype = dtype_of(*managed);
  // CuPy divides a negative stride in bytes as if it were unsigned. The bytes say what it means.
  for (int64_t& stride : strides)
    stride = static_cast<int64_t>(static_cast<uint64_t>(stride) * size_of(dtype)) / size_of(dtype);
  std::byte* data = static_cast<std::byte*>(tensor.data);
  Array array =
      Array::wrap(device_of(tensor.device), data != nullptr ? data + tensor.byte_offset : nullptr,
                  dtype, std::move(shape), std::move(strides), managed);
  array.is_read_only |= (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return array;
}

struct Exported {
  explicit Exported(Array from) : array(std::move(from)) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensorVersioned* self) {
      delete static_cast<Exported*>(self->manager_ctx);
    };
    if (array.is_read_only) managed.flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
    if (bit_width(array.dtype) < 8) managed.flags |= DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    managed.dl_tensor = {.data = array.count() > 0 ? array.data : nullptr,
                         .device = dlpack_device(*array.storage),
                         .ndim = array.rank(),
                         .dtype = dlpack_type(array.dtype),
                         .shape = array.shape.data(),
                         .strides = array.strides.data()};
  }

  Array array;
  DLManagedTensorVersioned managed{};
};

}  // namespace

rp_status rp_array_from_dlpack(DLManagedTensorVersioned* tensor, rp_array** array) {
  return guarded([&] {
    const std::shared_ptr<DLManagedTensorVersioned> owned(&given(tensor, "tensor"),
                                                          [](DLManagedTensorVersioned* managed) {
                                                            if (managed->deleter != nullptr)
                                                              managed->deleter(managed);
                                                          });
    given(array, "array") = nullptr;
    *array = api::handle_of(import_array(owned));
  });
}

rp_status rp_array_to_dlpack(rp_array* array, rp_stream* consumer,
                             DLManagedTensorVersioned** tensor) {
  if (tensor != nullptr) *tensor = nullptr;
  if (const rp_status status = rp_array_use_on(array, consumer); status != RP_OK) return status;
  return guarded([&] {
    DLManagedTensorVersioned*& result = given(tensor, "tensor");
    result = &(new Exported(array->array))->managed;
  });
}
