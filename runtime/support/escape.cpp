#include "runtime/support/escape.h"

#include "runtime/support/text.h"

namespace reprise {
namespace {

/// The bytes of the control character that `rest` starts with, or 0. Terminals also obey those from
/// U+0080 to U+009F.
size_t control_length(std::string_view rest) {
  const auto byte = [&](size_t at) { return static_cast<unsigned char>(rest[at]); };
  if (byte(0) < ' ' || byte(0) == 0x7f) return 1;
  return rest.size() > 1 && byte(0) == 0xc2 && (byte(1) & 0xe0) == 0x80 ? 2 : 0;
}

}  // namespace

std::string escaped(std::string_view raw) {
  std::string safe;
  while (!raw.empty()) {
    const std::string_view control = raw.substr(0, control_length(raw));
    for (const unsigned char byte : control) safe += text("\\x{:02x}", byte);
    if (control.empty()) safe += raw.front();
    raw.remove_prefix(control.empty() ? 1 : control.size());
  }
  return safe;
}

std::string escaped_lines(std::string_view raw) {
  std::string safe;
  for (const std::string& line : split(raw, '\n')) {
    if (!safe.empty()) safe += line.starts_with(' ') ? "\n" : "\n  ";
    safe += escaped(line);
  }
  return safe;
}

}  // namespace reprise
