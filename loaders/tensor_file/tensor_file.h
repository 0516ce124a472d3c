// Tensors as people save them: .npy, .npz, JSON and ONNX's .pb.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/tensors/tensor.h"

namespace reprise {

/// NumPy's own limit.
inline constexpr size_t kMaxFileRank = 64;

struct NamedTensor {
  std::string name;  // empty where the file gives none
  Tensor tensor;
};

/// One tensor, or those of an .npz archive or a JSON object. The contents tell the format.
std::vector<NamedTensor> read_tensor_file(const std::string& path);
/// The file itself, and any that it names as its external data.
std::vector<std::string> files_read_for(const std::string& path);
bool is_npy_file(const std::string& path);
/// In either case.
bool has_extension(std::string_view path, std::string_view extension);

/// Some writers of JSON put NaN, Infinity and -Infinity in quotes. A tensor of only those words
/// becomes one of floats, and any other stays as it is.
Tensor with_words_as_floats(const Tensor& tensor);

/// The dtype itself if NumPy has it, else a wider one that holds all its values.
DType numpy_dtype(DType dtype);
/// Replaces the file in one step. Elements are written as their numpy_dtype.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace reprise
