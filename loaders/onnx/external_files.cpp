#include "loaders/onnx/external_files.h"

#include <onnx-ml.pb.h>

#include "loaders/onnx/framing.h"
#include "loaders/onnx/limits.h"
#include "loaders/onnx/wire_message.h"

namespace reprise {

std::set<std::string> external_files_of_tensor(std::string_view bytes) {
  using Entry = onnx::StringStringEntryProto;
  WireMessage tensor(bytes);
  const std::vector<int64_t>& place = tensor.integers[onnx::TensorProto::kDataLocationFieldNumber];
  std::set<std::string> files;
  if (place.empty() || place.back() != onnx::TensorProto::EXTERNAL) return files;
  for (const std::string_view part : tensor.parts[onnx::TensorProto::kExternalDataFieldNumber]) {
    if (const WireMessage entry(part); entry.string(Entry::kKeyFieldNumber) == "location")
      files.emplace(entry.string(Entry::kValueFieldNumber));
  }
  return files;
}

std::set<std::string> external_files_of_model(std::string_view bytes) {
  check_size_of_file(bytes);
  std::set<std::string> files;
  walk_messages(bytes, [&](const Framed& message) {
    if (message.kind == Framed::kTensor) files.merge(external_files_of_tensor(message.bytes));
  });
  return files;
}

}  // namespace reprise
