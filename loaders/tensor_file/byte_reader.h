#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "runtime/support/error.h"

namespace reprise {

/// Reads fields in order, and fails instead of passing the end.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes, uint64_t offset = 0) : rest_(bytes) { take(offset); }

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    require(count <= rest_.size(), Status::kInvalidArgument,
            "it is cut short: {} more bytes should follow, but there are {}", count, rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// A little-endian integer of up to eight bytes.
  uint64_t integer(size_t width) {
    uint64_t value = 0;
    std::memcpy(&value, take(width).data(), width);
    return value;
  }

 private:
  std::string_view rest_;
};

}  // namespace reprise
