#include "runtime/tensors/comparison.h"

#include <algorithm>
#include <cmath>

#include "runtime/support/text.h"
#include "runtime/tensors/elements.h"

namespace reprise {
namespace {

struct Mismatches {
  int64_t count = 0;
  int64_t worst_index = 0;
  double worst_excess = 0;

  void add(int64_t index, double excess) {
    ++count;
    if (excess <= worst_excess) return;
    worst_index = index;
    worst_excess = excess;
  }

  std::string describe(const Tensor& got, const Tensor& expected) const {
    if (count == 0) return "";
    return text("{} of {} values differ; at {} got {}, expected {}", count, got.count(),
                position_of(worst_index, got.shape()), element_text(got, worst_index),
                element_text(expected, worst_index));
  }
};

Comparison compare_integers(const Tensor& got, const Tensor& expected) {
  const int64_t count = got.count();
  Mismatches mismatches;
  for (int64_t index = 0; index < count; ++index) {
    const long double error = std::abs(exact_element(got, index) - exact_element(expected, index));
    if (error != 0) mismatches.add(index, static_cast<double>(error));
  }
  return {mismatches.describe(got, expected)};
}

Comparison compare_strings(const Tensor& got, const Tensor& expected) {
  const int64_t count = got.count();
  Mismatches mismatches;
  for (int64_t index = 0; index < count; ++index) {
    if (got.string_at(index) != expected.string_at(index)) mismatches.add(index, 1);
  }
  return {mismatches.describe(got, expected)};
}

template <class T>
Comparison compare_floats(const Tensor& got, const Tensor& expected, const Tolerance& tolerance) {
  const std::span got_values(got.data_as<T>(), got.count());
  const std::span expected_values(expected.data_as<T>(), got_values.size());
  Comparison result;
  Mismatches mismatches;
  long double error_squares = 0;  // wide enough for the square of any double
  long double expected_squares = 0;
  for (int64_t index = 0; index < std::ssize(got_values); ++index) {
    const auto ours = convert<double>(got_values[index]);
    const auto wanted = convert<double>(expected_values[index]);
    if (!std::isfinite(ours) || !std::isfinite(wanted)) {
      const bool both_nan = std::isnan(ours) && std::isnan(wanted);
      if (ours != wanted && !both_nan) mismatches.add(index, HUGE_VAL);
      continue;
    }
    const double error = std::abs(ours - wanted);
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(wanted);
    if (!tolerance.relative_l2 && error > allowed) mismatches.add(index, error - allowed);
    result.largest_error = std::max(result.largest_error, error);
    error_squares += static_cast<long double>(error) * error;
    expected_squares += static_cast<long double>(wanted) * wanted;
  }
  if (error_squares > 0) {
    result.relative_l2 = static_cast<double>(std::sqrt(error_squares / expected_squares));
  }
  result.difference = mismatches.describe(got, expected);
  if (const double bound = tolerance.relative_l2.value_or(HUGE_VAL);
      mismatches.count == 0 && result.relative_l2 > bound) {
    result.difference =
        text("the relative L2 error is {:.3g}, above {}", result.relative_l2, bound);
  }
  return result;
}

}  // namespace

Comparison compare(const Tensor& got, const Tensor& expected, const Tolerance& tolerance) {
  if (got.dtype() != expected.dtype()) {
    return {text("got the dtype {}, expected {}", got.dtype(), expected.dtype())};
  }
  if (got.shape() != expected.shape()) {
    return {text("got the shape {}, expected {}", got.shape(), expected.shape())};
  }
  if (got.dtype() == DType::kString) return compare_strings(got, expected);
  return visit_dtype(got.dtype(), [&]<class T>(T) {
    if constexpr (kIsFloat<T>) {
      return compare_floats<T>(got, expected, tolerance);
    } else {
      return compare_integers(got, expected);
    }
  });
}

}  // namespace reprise
