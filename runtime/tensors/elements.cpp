#include "runtime/tensors/elements.h"

#include <cmath>
#include <limits>

#include "runtime/support/text.h"

namespace reprise {

static_assert(std::numeric_limits<long double>::digits >= 64);

long double exact_element(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kUInt64) return tensor.data_as<uint64_t>()[index];
  if (is_float(tensor.dtype())) return tensor.double_at(index);
  return tensor.integer_at(index);
}

std::string element_text(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) return text("'{}'", tensor.string_at(index));
  return visit_dtype(tensor.dtype(), [&]<class T>(T) {
    return text(kIsShortFloat<T> ? "{:.5g}" : "{}",
                convert<Arithmetic<T>>(tensor.data_as<T>()[index]));
  });
}

bool fits(double value, DType dtype) {
  if (dtype == DType::kBool) return true;
  const auto [least, greatest] = finite_range(dtype);
  const bool is_in_range = value >= least && value <= greatest;
  if (!is_float(dtype)) return is_in_range && value == std::trunc(value);
  if (is_in_range) return true;
  const double stored = rounded(value, dtype);
  if (std::isnan(value)) return std::isnan(stored);
  if (std::isinf(value)) return stored == value;
  const bool saturates = std::isfinite(rounded(HUGE_VAL, dtype));
  return !saturates && std::isfinite(stored);
}

Dims position_of(int64_t index, const Dims& shape) {
  Dims position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    position[axis] = index % shape[axis];
  }
  return position;
}

}  // namespace reprise
