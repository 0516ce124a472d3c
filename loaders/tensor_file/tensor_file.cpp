#include "loaders/tensor_file/tensor_file.h"

#include <strings.h>

#include "loaders/onnx/external_files.h"
#include "loaders/tensor_file/formats.h"
#include "runtime/files/files.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

/// A TensorProto starts with its dims or its data type, and neither tag is a printable character.
bool is_text(std::string_view bytes) {
  const size_t first = bytes.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos || static_cast<unsigned char>(bytes[first]) > ' ';
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::vector<NamedTensor> parse(std::string_view bytes, const std::string& path) {
  require(!bytes.empty(), Status::kInvalidArgument, "the file is empty");
  switch (format_of(bytes, path)) {
    case Format::kNpy: return {{"", parse_npy(bytes)}};
    case Format::kNpz: return parse_npz(bytes);
    case Format::kJson: return parse_json_tensors(bytes);
    case Format::kProto: break;
  }
  return {parse_tensor_proto(bytes, folder_of(path))};
}

}  // namespace

bool has_extension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         strncasecmp(path.end() - extension.size(), extension.data(), extension.size()) == 0;
}

Format format_of(std::string_view bytes, const std::string& path) {
  if (bytes.starts_with(kNpyMagic) || has_extension(path, ".npy")) return Format::kNpy;
  if (bytes.starts_with("PK") || has_extension(path, ".npz")) return Format::kNpz;
  if (has_extension(path, ".json") || (!has_extension(path, ".pb") && is_text(bytes)))
    return Format::kJson;
  return Format::kProto;
}

std::vector<NamedTensor> read_tensor_file(const std::string& path) {
  return parse_file(path, [&](std::string_view bytes) { return parse(bytes, path); });
}

std::vector<std::string> files_read_for(const std::string& path) {
  return parse_file(path, [&](std::string_view bytes) {
    std::vector<std::string> paths{path};
    if (format_of(bytes, path) != Format::kProto) return paths;
    for (const std::string& location : external_files_of_tensor(bytes))
      paths.push_back(folder_of(path) + location);
    return paths;
  });
}

bool is_npy_file(const std::string& path) {
  return parse_file(path, [&](std::string_view bytes) { return format_of(bytes, path); }) ==
         Format::kNpy;
}

}  // namespace reprise
