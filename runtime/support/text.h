// String formatting. Only text.cpp compiles fmt's machinery, which keeps other files quick to
// build.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace reprise {

/// The items with `separator` between them.
template <class Range>
std::string join(const Range& items, std::string_view separator = ", ");

namespace detail {

std::string vformat(std::string_view pattern, fmt::format_args arguments);

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); }) {
    return to_string(value);
  } else if constexpr (std::is_convertible_v<T, std::string_view> || std::is_arithmetic_v<T>) {
    return (value);
  } else {
    return "[" + join(value) + "]";
  }
}

template <class... Args>
std::string format_printable(std::string_view pattern, const Args&... arguments) {
  return detail::vformat(pattern, fmt::make_format_args(arguments...));
}

}  // namespace detail

/// fmt::format, which also prints ranges and any type with a to_string.
template <class... Args>
std::string text(std::string_view pattern, const Args&... arguments) {
  return detail::format_printable(pattern, detail::printable(arguments)...);
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  std::string result;
  std::string_view lead;
  for (const auto& item : items) {
    result.append(lead).append(text("{}", item));
    lead = separator;
  }
  return result;
}

/// The non-empty parts between separators.
std::vector<std::string> split(std::string_view whole, char separator);

}  // namespace reprise
