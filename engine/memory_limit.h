#pragma once

#include <cstdint>
#include <string>

namespace reprise {

/// Bytes, from a number such as 4096, 512M, 1.5GiB or 2 GB. K, M and G alone are powers of 1024.
uint64_t parse_memory_limit(const std::string& written);

}  // namespace reprise
