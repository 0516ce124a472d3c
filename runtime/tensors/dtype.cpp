#include "runtime/tensors/dtype.h"

#include <array>
#include <cfloat>
#include <cmath>

namespace reprise {
namespace {

enum class Family { kNone, kFloat, kSigned, kUnsigned, kBool, kString };

struct Traits {
  const char* name = "undefined";
  const char* type_name = "void";
  int bits = 0;
  Family family = Family::kNone;
  double largest = 0;  // of a float
};

// Indexed by ONNX's code.
constexpr std::array<Traits, 27> kTraits = {{
    {},
    {"float32", "float", 32, Family::kFloat, FLT_MAX},
    {"uint8", "uint8_t", 8, Family::kUnsigned},
    {"int8", "int8_t", 8, Family::kSigned},
    {"uint16", "uint16_t", 16, Family::kUnsigned},
    {"int16", "int16_t", 16, Family::kSigned},
    {"int32", "int32_t", 32, Family::kSigned},
    {"int64", "int64_t", 64, Family::kSigned},
    {"string", "int64_t", 64, Family::kString},
    {"bool", "bool", 8, Family::kBool},
    {"float16", "Half", 16, Family::kFloat, 65504},
    {"float64", "double", 64, Family::kFloat, DBL_MAX},
    {"uint32", "uint32_t", 32, Family::kUnsigned},
    {"uint64", "uint64_t", 64, Family::kUnsigned},
    {},
    {},
    {"bfloat16", "BFloat16", 16, Family::kFloat, 0x1.fep127},
    {"float8_e4m3fn", "Float8E4M3FN", 8, Family::kFloat, 448},
    {"float8_e4m3fnuz", "Float8E4M3FNUZ", 8, Family::kFloat, 240},
    {"float8_e5m2", "Float8E5M2", 8, Family::kFloat, 57344},
    {"float8_e5m2fnuz", "Float8E5M2FNUZ", 8, Family::kFloat, 57344},
    {"uint4", "UInt4", 4, Family::kUnsigned},
    {"int4", "Int4", 4, Family::kSigned},
    {"float4_e2m1fn", "Float4E2M1", 4, Family::kFloat, 6},
    {"float8_e8m0fnu", "Float8E8M0", 8, Family::kFloat, 0x1p127},
    {"uint2", "UInt2", 2, Family::kUnsigned},
    {"int2", "Int2", 2, Family::kSigned},
}};

const Traits& traits(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

std::optional<DType> dtype_from_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kTraits) || kTraits.at(code).bits == 0) return std::nullopt;
  return static_cast<DType>(code);
}

const char* to_string(DType dtype) { return traits(dtype).name; }
const char* type_name(DType dtype) { return traits(dtype).type_name; }
int64_t size_of(DType dtype) { return (traits(dtype).bits + 7) / 8; }
int bit_width(DType dtype) { return traits(dtype).bits; }
bool is_float(DType dtype) { return traits(dtype).family == Family::kFloat; }
bool is_half_width(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }
bool is_unsigned(DType dtype) { return traits(dtype).family == Family::kUnsigned; }
bool is_integer(DType dtype) {
  return is_unsigned(dtype) || traits(dtype).family == Family::kSigned;
}

bool is_storage_only(DType dtype) {
  return dtype == DType::kString || bit_width(dtype) < (is_float(dtype) ? 16 : 8);
}

std::pair<double, double> finite_range(DType dtype) {
  const double largest = traits(dtype).largest;
  if (is_float(dtype)) return {dtype == DType::kFloat8E8M0 ? 1 / largest : -largest, largest};
  const double count = dtype == DType::kBool ? 2 : std::ldexp(1, bit_width(dtype));
  const double least = traits(dtype).family == Family::kSigned ? -count / 2 : 0;
  return {least, least + count - 1};
}

double rounded(double value, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T) { return convert<double>(convert<T>(value)); });
}

}  // namespace reprise
