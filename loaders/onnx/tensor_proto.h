#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/files/model_folder.h"
#include "runtime/tensors/tensor.h"

namespace onnx {
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace reprise {

/// The data that a model's file does not hold itself: other files, each mapped once, and the zeros
/// of its sparse tensors.
class ExternalData {
 public:
  enum class Tensors { kCopied, kInPlace };

  /// With no folder, any external tensor is an error.
  explicit ExternalData(std::optional<ModelFolder> folder = {}, Tensors tensors = Tensors::kCopied)
      : tensors(tensors), folder_(std::move(folder)) {}
  const MappedFile& open(const std::string& location);
  /// The files that tensors point into. Fails if any file has changed since it was opened.
  std::vector<MappedFile> files_in_use() const;
  /// Fails with kUnsupported once the total is too large.
  void reserve_for_sparse(int64_t bytes);

  const Tensors tensors;

 private:
  std::optional<ModelFolder> folder_;
  std::map<std::string, MappedFile> files_;
  int64_t sparse_bytes_ = 0;
};

/// Fails with kUnsupported, naming the ONNX type, where there is no such dtype here.
DType dtype_from_onnx(int64_t code);

/// Takes the proto's raw bytes, or may point into external data, so that nothing large is copied.
Tensor take_tensor(onnx::TensorProto& proto, ExternalData& external);
/// As a dense tensor.
Tensor take_tensor(onnx::SparseTensorProto& proto, ExternalData& external);

}  // namespace reprise
