// Loops over arrays of lanes: the instructions of the CPU's formula interpreter.
#pragma once

#include "ops/primitives/map/formula.h"

namespace reprise {

/// Calls `visitor` with a value of the dtype's lane type.
template <class Visitor>
decltype(auto) visit_lane(DType dtype, Visitor&& visitor) {
  if (dtype == DType::kFloat64) return visitor(double{});
  if (is_float(dtype)) return visitor(float{});
  return dtype == DType::kUInt64 ? visitor(uint64_t{}) : visitor(int64_t{});
}

inline DType lane_dtype(DType dtype) {
  if (dtype == DType::kFloat64 || dtype == DType::kUInt64) return dtype;
  return is_float(dtype) ? DType::kFloat32 : DType::kInt64;
}

/// out = term(arguments), for any term that has arguments and is no lookup. `operand_dtype` is that
/// of its last argument.
Fault apply_to_lanes(const Token& term, DType operand_dtype, std::span<const void* const> arguments,
                     void* out, int64_t count);

/// Whether a checked cast to this dtype would fail for any of the numbers.
bool has_overflow(DType to, std::span<const float> numbers);

void load_lanes(DType dtype, const std::byte* from, int64_t stride, void* lanes, int64_t count);
/// An offset that reads as zero.
constexpr int64_t kOutside = INT64_MIN;
void gather_lanes(DType dtype, const std::byte* from, const int64_t* offsets, void* lanes,
                  int64_t count);
void store_lanes(DType computed_as, const void* lanes, DType dtype, std::byte* to, int64_t count);

}  // namespace reprise
