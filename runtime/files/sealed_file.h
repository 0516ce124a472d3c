// Cache entries on disk: one line with the format's name, its version and a checksum, then the
// payload.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace reprise {

/// 128 bits, in hexadecimal.
std::string content_hash(std::string_view bytes);

/// Nothing if the file is missing, damaged or of another format.
std::optional<std::string> read_sealed(const std::string& path, std::string_view format);
/// Atomic. Fails with kIoError.
void write_sealed(const std::string& path, std::string_view format, std::string_view payload);

}  // namespace reprise
