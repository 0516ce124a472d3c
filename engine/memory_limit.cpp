#include "engine/memory_limit.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "runtime/support/error.h"

namespace reprise {
namespace {

/// 0 if it is no unit.
double bytes_in(std::string unit) {
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char c) { return std::tolower(c); });
  if (unit.empty() || unit == "b") return 1;
  const size_t place = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (place == std::string_view::npos || !(rest.empty() || rest == "ib" || rest == "b")) return 0;
  return std::pow(rest == "b" ? 1000 : 1024, place + 1);
}

}  // namespace

uint64_t parse_memory_limit(const std::string& written) {
  double number = 0;
  const char* const end = written.data() + written.size();
  const auto [unit, error] = std::from_chars(written.data(), end, number);
  const double factor = bytes_in({unit, end});
  const double bytes = number * factor;
  require(error == std::errc() && factor > 0 && (bytes == 0 || (bytes >= 1 && bytes < 0x1p63)),
          Status::kInvalidArgument,
          "memory_limit must be a number of bytes, such as 500MB or 2GiB, or 0 for none, not '{}'",
          written);
  return std::llround(bytes);
}

}  // namespace reprise
