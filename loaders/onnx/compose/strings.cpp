#include "loaders/onnx/compose/strings.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "loaders/onnx/compose/casting.h"
#include "loaders/onnx/compose/host.h"

namespace reprise {
namespace {

/// A float has the fewest digits that read back as itself.
std::string spelled(const Tensor& numbers, int64_t index) {
  const DType dtype = numbers.dtype();
  if (dtype == DType::kUInt64) return std::to_string(numbers.data_as<uint64_t>()[index]);
  if (!is_float(dtype)) return std::to_string(numbers.integer_at(index));
  const double number = numbers.double_at(index);
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "INF" : "-INF";
  return dtype == DType::kFloat64 ? text("{}", number) : text("{}", static_cast<float>(number));
}

Tensor as_strings(const Tensor& numbers) {
  std::vector<std::string> strings(numbers.count());
  for (int64_t index = 0; std::string& string : strings) string = spelled(numbers, index++);
  return Tensor::from_strings(numbers.shape(), std::move(strings));
}

std::string_view without_padding(std::string_view string) {
  constexpr std::string_view kSpaces = " \t\r\n";
  string.remove_prefix(std::min(string.find_first_not_of(kSpaces), string.size()));
  if (string.starts_with('+') && !string.starts_with("+-")) string.remove_prefix(1);
  return string.substr(0, string.find_last_not_of(kSpaces) + 1);
}

/// Integers are read exactly. One with a fraction or an exponent is converted as that float is.
template <class T>
T parsed(std::string_view string) {
  const std::string_view digits = without_padding(string);
  const auto reads_as = [&](auto& number) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
    return error == std::errc() && end == digits.end();
  };
  if (T exact{}; reads_as(exact)) return exact;
  long double wide = 0;  // which also holds what overflows a double
  require(reads_as(wide), Status::kBadRequest, "'{}' is not a number", string.substr(0, 40));
  return convert<T>(static_cast<double>(wide));
}

template <class T>
Value* parse_as(Import& in, Value* x, DType dtype) {
  return each_on_host(in, x, dtype, [dtype](const Tensor& strings) {
    Tensor numbers(dtype, strings.shape());
    for (int64_t index = 0, count = strings.count(); index < count; ++index)
      numbers.data_as<T>()[index] = parsed<T>(strings.string_at(index));
    return numbers;
  });
}

}  // namespace

Value* converted(Import& in, Value* x, DType dtype) {
  if (x->dtype == dtype) return x;
  if (dtype == DType::kString) return each_on_host(in, x, dtype, as_strings);
  if (x->dtype == DType::kString) {
    x = dtype == DType::kUInt64                    ? parse_as<uint64_t>(in, x, dtype)
        : is_float(dtype) || dtype == DType::kBool ? parse_as<double>(in, x, DType::kFloat64)
                                                   : parse_as<int64_t>(in, x, DType::kInt64);
  }
  return in.b.map(cast_as_told(in, x, dtype));
}

Value* string_ranks(Import& in, Value* x) {
  return each_on_host(in, x, DType::kInt64, [](const Tensor& strings) {
    std::vector<std::string_view> sorted(strings.count());
    for (int64_t index = 0; std::string_view& string : sorted) string = strings.string_at(index++);
    std::ranges::sort(sorted);
    Dims ranks(sorted.size());
    for (int64_t index = 0; int64_t& rank : ranks)
      rank = std::ranges::lower_bound(sorted, strings.string_at(index++)) - sorted.begin();
    return Tensor::from_integers(DType::kInt64, strings.shape(), ranks);
  });
}

std::vector<Value*> paired_strings(Import& in, Value* left, Value* right) {
  expect(left->dtype == DType::kString && right->dtype == DType::kString,
         "the operands must be strings, not {} and {}", left->dtype, right->dtype);
  const Shape shape = in.b.broadcast_shape(left->shape, right->shape);
  return {in.b.broadcast(left, shape), in.b.broadcast(right, shape)};
}

Value* equal_strings(Import& in, Value* left, Value* right) {
  const std::vector<Value*> operands = paired_strings(in, left, right);
  return on_host(in, operands, {{DType::kBool, operands[0]->shape}},
                 [](const std::vector<Tensor>& x) {
                   const Tensor same(DType::kBool, x[0].shape());
                   for (int64_t index = 0, count = same.count(); index < count; ++index)
                     same.data_as<bool>()[index] = x[0].string_at(index) == x[1].string_at(index);
                   return std::vector{same};
                 })[0];
}

}  // namespace reprise
