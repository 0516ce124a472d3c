#pragma once

#include <string>
#include <string_view>

namespace reprise {

/// Both fail with kBadRequest on what is not Unicode.
std::u32string from_utf8(std::string_view bytes);
std::string to_utf8(std::u32string_view characters);

/// One character for one, and in no language's own way.
std::string lower_case(std::string_view utf8);
std::string upper_case(std::string_view utf8);

}  // namespace reprise
