// Comma-separated lists whose items start with a name, which may be in single or double quotes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reprise::cli {

/// The items of every list, without spaces round them and without the quotes.
std::vector<std::string> split_name_lists(const std::vector<std::string>& lists);

}  // namespace reprise::cli
