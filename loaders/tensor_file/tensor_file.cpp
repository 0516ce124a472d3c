#include "loaders/tensor_file/tensor_file.h"

#include "loaders/tensor_file/formats.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace reprise {
namespace {

/// A TensorProto starts with its dims or its data type, and neither tag is a printable character.
bool is_text(std::string_view bytes) {
  const size_t first = bytes.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos || static_cast<unsigned char>(bytes[first]) > ' ';
}

std::vector<NamedTensor> parse(std::string_view bytes, const std::string& path) {
  require(!bytes.empty(), Status::kInvalidArgument, "the file is empty");
  if (bytes.starts_with(kNpyMagic) || path.ends_with(".npy")) return {{"", parse_npy(bytes)}};
  if (bytes.starts_with("PK") || path.ends_with(".npz")) return parse_npz(bytes);
  if (path.ends_with(".json") || (!path.ends_with(".pb") && is_text(bytes))) {
    return parse_json_tensors(bytes);
  }
  return {parse_tensor_proto(bytes, path.substr(0, path.rfind('/') + 1))};
}

}  // namespace

std::vector<NamedTensor> read_tensor_file(const std::string& path) {
  return parse_file(path, [&](std::string_view bytes) { return parse(bytes, path); });
}

}  // namespace reprise
