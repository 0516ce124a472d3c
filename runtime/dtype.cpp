#include "runtime/dtype.h"

#include <array>

namespace reprise {
namespace {

enum class Family { kNone, kFloat, kSigned, kUnsigned, kBool };

struct Traits {
  const char* name = "undefined";
  const char* type_name = "void";
  int64_t size = 0;
  Family family = Family::kNone;
};

// Indexed by ONNX's code.
constexpr std::array<Traits, 17> kTraits = {{
    {},
    {"float32", "float", 4, Family::kFloat},
    {"uint8", "uint8_t", 1, Family::kUnsigned},
    {"int8", "int8_t", 1, Family::kSigned},
    {"uint16", "uint16_t", 2, Family::kUnsigned},
    {"int16", "int16_t", 2, Family::kSigned},
    {"int32", "int32_t", 4, Family::kSigned},
    {"int64", "int64_t", 8, Family::kSigned},
    {},
    {"bool", "bool", 1, Family::kBool},
    {"float16", "Half", 2, Family::kFloat},
    {"float64", "double", 8, Family::kFloat},
    {"uint32", "uint32_t", 4, Family::kUnsigned},
    {"uint64", "uint64_t", 8, Family::kUnsigned},
    {},
    {},
    {"bfloat16", "BFloat16", 2, Family::kFloat},
}};

const Traits& traits(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

std::optional<DType> dtype_from_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kTraits) || kTraits.at(code).size == 0) return std::nullopt;
  return static_cast<DType>(code);
}

const char* to_string(DType dtype) { return traits(dtype).name; }
const char* type_name(DType dtype) { return traits(dtype).type_name; }
int64_t size_of(DType dtype) { return traits(dtype).size; }
bool is_float(DType dtype) { return traits(dtype).family == Family::kFloat; }
bool is_half_width(DType dtype) { return is_float(dtype) && size_of(dtype) == 2; }
bool is_unsigned(DType dtype) { return traits(dtype).family == Family::kUnsigned; }
bool is_integer(DType dtype) {
  return is_unsigned(dtype) || traits(dtype).family == Family::kSigned;
}

double rounded(double value, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T) { return convert<double>(convert<T>(value)); });
}

}  // namespace reprise
