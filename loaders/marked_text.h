#pragma once

#include <string>
#include <string_view>

namespace reprise {

/// Text is UTF-8 unless its byte order mark says otherwise, as PowerShell's does.
std::string as_utf8(std::string_view bytes);

}  // namespace reprise
