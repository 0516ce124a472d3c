#include "runtime/tensors/tensor_map.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "runtime/cuda/gpu.h"

namespace reprise {
namespace {

CUtensorMapDataType element_type(const TensorMapLayout& layout) {
  const DType dtype = layout.dtype;
  if (layout.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  switch (dtype) {
    case DType::kFloat16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case DType::kBFloat16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case DType::kFloat32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case DType::kFloat64: return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    case DType::kInt32: return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case DType::kUInt32: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    case DType::kInt64: return CU_TENSOR_MAP_DATA_TYPE_INT64;
    case DType::kUInt64: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    default:
      return size_of(dtype) == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  }
}

template <class T>
std::array<T, 5> as_array(const Dims& values) {
  std::array<T, 5> result{};
  std::ranges::copy(values, result.begin());
  return result;
}

}  // namespace

void encode_tensor_map(const TensorMapLayout& layout, void* map) {
  const auto rank = static_cast<cuuint32_t>(layout.sizes.size());
  const auto sizes = as_array<cuuint64_t>(layout.sizes);
  const auto box = as_array<cuuint32_t>(layout.box);
  const auto steps = as_array<cuuint32_t>(layout.steps);
  std::array<cuuint64_t, 4> strides{};
  cuuint64_t extent = sizes[0] * size_of(layout.dtype);
  for (size_t axis = 1; axis < rank; ++axis) {
    strides.at(axis - 1) = layout.stride_bytes(axis);
    extent += (sizes.at(axis) - 1) * strides.at(axis - 1);
  }
  // Both enumerations count 0, then the powers of two from their least size.
  const auto swizzle =
      static_cast<CUtensorMapSwizzle>(std::bit_width<uint64_t>(layout.swizzle_bytes / 32));
  const auto promotion =
      static_cast<CUtensorMapL2promotion>(std::bit_width<uint64_t>(layout.l2_promotion_bytes / 64));
  const auto fill = layout.fills_with_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA
                                          : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  CUtensorMap encoded;
  if (const auto& window = layout.im2col) {
    RP_CUDA(cuTensorMapEncodeIm2col, &encoded, element_type(layout), rank, layout.address,
            sizes.data(), strides.data(), as_array<int>(window->lower).data(),
            as_array<int>(window->upper).data(), box[0], window->pixels, steps.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, fill);
  } else {
    RP_CUDA(cuTensorMapEncodeTiled, &encoded, element_type(layout), rank, layout.address,
            sizes.data(), strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, promotion, fill);
  }
  // Drivers up to 13.1 set a bit that is only safe for tensors of 128 KiB or more. CUTLASS clears
  // it too.
  static const bool sets_unsafe_bit = [] {
    int version = 0;
    RP_CUDA(cuDriverGetVersion, &version);
    return version <= 13010;
  }();
  if (sets_unsafe_bit && extent < 128 << 10) encoded.opaque[1] &= ~(1ULL << 21);
  std::memcpy(map, &encoded, sizeof encoded);
}

void encode_tensor_map(const Device& gpu, const TensorMapLayout& layout, void* map) {
  const cuda::OnGpu current(gpu);
  encode_tensor_map(layout, map);
}

}  // namespace reprise
