#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "runtime/tensors/device/numbers.h"

namespace reprise {

/// The values are those of ONNX's TensorProto.DataType, and of rp_dtype.
///
/// An element of under 8 bits takes a whole byte. A string is a `const char*` into host memory,
/// which kernels move as if it were an int64, and never follow.
enum class DType {
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kBFloat16 = 16,
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUInt4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUInt2 = 25,
  kInt2 = 26,
};

std::optional<DType> dtype_from_code(int64_t code);
/// Its name in NumPy or ml_dtypes.
const char* to_string(DType dtype);
/// Its name in C++ and in kernel source.
const char* type_name(DType dtype);
int64_t size_of(DType dtype);
/// How many bits ONNX gives an element.
int bit_width(DType dtype);
bool is_float(DType dtype);
bool is_half_width(DType dtype);
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
/// Strings, floats of up to 8 bits and integers of fewer are moved and converted, not computed
/// with.
bool is_storage_only(DType dtype);
/// The least and greatest finite value. Those of 64-bit integers are rounded.
std::pair<double, double> finite_range(DType dtype);
/// What `value` becomes when it is stored as a float of this type.
double rounded(double value, DType dtype);

/// Calls `visitor(T{})` with the dtype's C++ type.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::kUInt8: return visitor(uint8_t{});
    case DType::kInt8: return visitor(int8_t{});
    case DType::kUInt16: return visitor(uint16_t{});
    case DType::kInt16: return visitor(int16_t{});
    case DType::kInt32: return visitor(int32_t{});
    case DType::kString:
    case DType::kInt64: return visitor(int64_t{});
    case DType::kBool: return visitor(bool{});
    case DType::kFloat16: return visitor(Half{});
    case DType::kFloat64: return visitor(double{});
    case DType::kUInt32: return visitor(uint32_t{});
    case DType::kUInt64: return visitor(uint64_t{});
    case DType::kBFloat16: return visitor(BFloat16{});
    case DType::kFloat8E4M3FN: return visitor(Float8E4M3FN{});
    case DType::kFloat8E4M3FNUZ: return visitor(Float8E4M3FNUZ{});
    case DType::kFloat8E5M2: return visitor(Float8E5M2{});
    case DType::kFloat8E5M2FNUZ: return visitor(Float8E5M2FNUZ{});
    case DType::kUInt4: return visitor(UInt4{});
    case DType::kInt4: return visitor(Int4{});
    case DType::kFloat4E2M1: return visitor(Float4E2M1{});
    case DType::kFloat8E8M0: return visitor(Float8E8M0{});
    case DType::kUInt2: return visitor(UInt2{});
    case DType::kInt2: return visitor(Int2{});
    case DType::kFloat32: break;
  }
  return visitor(float{});
}

}  // namespace reprise
