#include "runtime/support/text.h"

#include <algorithm>

namespace reprise {

std::string detail::vformat(std::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::vector<std::string> split(std::string_view whole, char separator) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin < whole.size();) {
    const size_t end = std::min(whole.find(separator, begin), whole.size());
    if (end > begin) parts.emplace_back(whole.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

}  // namespace reprise
