#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/device/numbers.h"

namespace reprise {

/// The values are those of ONNX's TensorProto.DataType, and of rp_dtype.
enum class DType {
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kBFloat16 = 16,
};

std::optional<DType> dtype_from_code(int64_t code);
/// NumPy's name for it.
const char* to_string(DType dtype);
/// Its name in C++ and in kernel source.
const char* type_name(DType dtype);
int64_t size_of(DType dtype);
bool is_float(DType dtype);
bool is_half_width(DType dtype);
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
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
    case DType::kInt64: return visitor(int64_t{});
    case DType::kBool: return visitor(bool{});
    case DType::kFloat16: return visitor(Half{});
    case DType::kFloat64: return visitor(double{});
    case DType::kUInt32: return visitor(uint32_t{});
    case DType::kUInt64: return visitor(uint64_t{});
    case DType::kBFloat16: return visitor(BFloat16{});
    case DType::kFloat32: break;
  }
  return visitor(float{});
}

}  // namespace reprise
