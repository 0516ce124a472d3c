// Names from a file may hold anything. These keep them from steering a terminal or forging a log.
#pragma once

#include <string>
#include <string_view>

namespace reprise {

/// With each byte of a control character written as \xNN.
std::string escaped(std::string_view raw);
/// Likewise, but it keeps its lines, and each after the first is indented.
std::string escaped_lines(std::string_view raw);

}  // namespace reprise
