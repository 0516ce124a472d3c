// The reader of each format. Any bytes at all give either tensors or an Error.
#pragma once

#include "loaders/tensor_file/tensor_file.h"

namespace reprise {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

enum class Format { kNpy, kNpz, kJson, kProto };
Format format_of(std::string_view bytes, const std::string& path);

Tensor parse_npy(std::string_view bytes);
std::vector<NamedTensor> parse_npz(std::string_view bytes);
/// JSON has no dtypes: an array is bool, int64, uint64 or float64, the first that holds it.
std::vector<NamedTensor> parse_json_tensors(std::string_view bytes);
/// The entries of an array, which may differ in shape.
std::vector<Tensor> parse_json_sequence(std::string_view bytes);
NamedTensor parse_tensor_proto(std::string_view bytes, const std::string& external_data_folder);

}  // namespace reprise
