#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

namespace reprise {

/// The fields of a protobuf message by number, read with no schema. The parts point into its bytes.
struct WireMessage {
  explicit WireMessage(std::string_view bytes);

  /// A field of text that does not repeat. It is empty where there is none.
  std::string_view string(int field) const;

  std::map<int, std::vector<std::string_view>> parts;  // messages, text and packed numbers
  std::map<int, std::vector<int64_t>> integers;
  bool is_whole = false;
};

}  // namespace reprise
