// What an input or output may be, beyond a tensor, and how such values are saved.
#pragma once

#include "loaders/tensor_file/tensor_file.h"

namespace reprise {

struct Datum {
  enum class Kind { kTensor, kEmpty, kSequence, kMap };

  Kind kind = Kind::kEmpty;
  /// The tensor; the items; or a map's keys and then its values, a row for each of several maps.
  std::vector<Tensor> tensors;

  /// The tensors, as NAME, NAME.0 and so on, or NAME.keys and NAME.values.
  std::vector<NamedTensor> parts(const std::string& name) const;
};
const char* to_string(Datum::Kind kind);

/// Reads a value that is expected to be of this kind.
///
/// A .pb file holds ONNX's message for that kind, inside an OptionalProto if `is_optional`. A
/// sequence is also the arrays of an .npz file, the entries of a JSON array, or a single .npy
/// tensor. A map is also an .npz file or JSON object of scalars; its keys are then strings.
Datum read_datum_file(const std::string& path, Datum::Kind kind, bool is_optional);

/// The name in a .pb file, whose bytes do not say which message they are.
struct StoredNames {
  std::string as_tensor, as_container;
};
StoredNames read_stored_names(const std::string& path);

}  // namespace reprise
