#pragma once

#include <string>

namespace reprise {

/// The bytes of a whole cubin that holds the kernel `entry`. The driver takes a cubin without its
/// length, so it would read past the end of one that is cut short.
std::string read_cubin(const std::string& path, const std::string& entry);

}  // namespace reprise
