#include "loaders/onnx/wire_message.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <climits>

namespace reprise {

WireMessage::WireMessage(std::string_view bytes) {
  using Wire = google::protobuf::internal::WireFormatLite;
  if (bytes.size() > INT_MAX) return;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  while (stream.CurrentPosition() < std::ssize(bytes)) {
    const uint32_t tag = stream.ReadTag();
    const int field = Wire::GetTagFieldNumber(tag);
    if (field == 0) return;
    if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
      int size = 0;
      if (!stream.ReadVarintSizeAsInt(&size) || !stream.Skip(size)) return;
      parts[field].push_back(bytes.substr(stream.CurrentPosition() - size, size));
    } else if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_VARINT) {
      uint64_t number = 0;
      if (!stream.ReadVarint64(&number)) return;
      integers[field].push_back(static_cast<int64_t>(number));
    } else if (!Wire::SkipField(&stream, tag)) {
      return;
    }
  }
  is_whole = true;
}

std::string_view WireMessage::string(int field) const {
  const auto found = parts.find(field);
  return found == parts.end() || found->second.empty() ? "" : found->second.back();
}

}  // namespace reprise
