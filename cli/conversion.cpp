#include "cli/conversion.h"

#include <cmath>

#include "cli/console.h"
#include "runtime/support/error.h"
#include "runtime/tensors/elements.h"

namespace reprise::cli {
namespace {

Tensor cast(const Tensor& from, DType dtype) {
  Tensor to(dtype, from.shape());
  const int64_t count = from.count();
  const bool has_floats = is_float(from.dtype()) || is_float(dtype);
  visit_dtype(dtype, [&]<class T>(T) {
    for (int64_t index = 0; index < count; ++index) {
      to.data_as<T>()[index] =
          has_floats ? convert<T>(from.double_at(index)) : convert<T>(from.integer_at(index));
    }
  });
  return to;
}

void require_same_values(const Declared& input, const Tensor& from, const Tensor& to) {
  // A float this large may be an integer that was rounded on its way into the file.
  const long double ambiguous = is_float(from.dtype()) ? 0x1p53L : HUGE_VALL;
  const int64_t count = from.count();
  for (int64_t index = 0; index < count; ++index) {
    const long double value = exact_element(from, index);
    if (value == exact_element(to, index) && std::abs(value) < ambiguous) continue;
    fail(Status::kBadRequest,
         "the input '{}' takes {}, and converting from {} would change the value {} at {}",
         input.name, to.dtype(), from.dtype(), element_text(from, index),
         position_of(index, from.shape()));
  }
}

void require_in_range(const Declared& input, const Tensor& from) {
  const int64_t count = from.count();
  for (int64_t index = 0; index < count; ++index) {
    if (fits(from.double_at(index), input.dtype)) continue;
    fail(Status::kBadRequest, "the input '{}' takes {}, which cannot hold the value {} at {}",
         input.name, input.dtype, element_text(from, index), position_of(index, from.shape()));
  }
}

}  // namespace

Tensor converted_for(const Declared& input, const Tensor& given) {
  Tensor tensor = is_float(input.dtype) ? with_words_as_floats(given) : given;
  if (tensor.dtype() == input.dtype) return tensor;
  if (tensor.count() > 0 && (tensor.dtype() == DType::kString || input.dtype == DType::kString)) {
    fail(Status::kBadRequest, "the input '{}' takes {}, not {} values such as {}", input.name,
         input.dtype, tensor.dtype(), element_text(tensor, 0));
  }
  Tensor result = cast(tensor, input.dtype);
  if (is_float(tensor.dtype()) && is_float(input.dtype)) {
    require_in_range(input, tensor);
  } else {
    require_same_values(input, tensor, result);
  }
  if (is_float(tensor.dtype()) || is_float(input.dtype)) {
    print_remark("note", text("converted the input '{}' from {} to {}", input.name, tensor.dtype(),
                              input.dtype));
  }
  return result;
}

}  // namespace reprise::cli
