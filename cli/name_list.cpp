#include "cli/name_list.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise::cli {
namespace {

/// Removes the first item and its comma from `rest`.
std::string take_item(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
  std::string item;
  if (rest.starts_with('\'') || rest.starts_with('"')) {
    const size_t close = rest.find(rest[0], 1);
    require(close != std::string_view::npos, Status::kInvalidArgument,
            "the quote in {} is not closed", rest);
    item = rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);
  }
  const std::string_view bare = rest.substr(0, rest.find(','));
  rest.remove_prefix(std::min(bare.size() + 1, rest.size()));
  return item.append(bare.substr(0, bare.find_last_not_of(' ') + 1));
}

}  // namespace

std::vector<std::string> split_name_lists(const std::vector<std::string>& lists) {
  std::vector<std::string> items;
  for (std::string_view rest : lists) {
    while (!rest.empty()) {
      if (std::string item = take_item(rest); !item.empty()) items.push_back(std::move(item));
    }
  }
  return items;
}

}  // namespace reprise::cli
