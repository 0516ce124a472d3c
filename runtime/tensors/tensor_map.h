// What the TMA unit needs to know of a tensor, and the rules that it sets.
#pragma once

#include <optional>

#include "runtime/tensors/tensor.h"

namespace reprise {

class Device;

/// Axes are innermost first, as in CUDA.
struct TensorMapLayout {
  /// A tile is then `pixels` window positions of box[0] channels, for a tensor [C, spatial..., N].
  struct Im2col {
    Dims lower, upper;
    int64_t pixels;
  };

  void* address;
  DType dtype;
  Dims sizes, strides;  // strides count elements
  Dims box, steps;
  int64_t swizzle_bytes = 0, l2_promotion_bytes = 0;
  bool fills_with_nan = false;
  std::optional<Im2col> im2col;
  bool rounds_to_tf32 = false;  // as float32 is loaded; tensor cores would truncate it

  /// Fails with kInvalidArgument and the rule that is broken. Errors count axes from the outermost.
  void check() const;
  /// An axis of size 1 may have any stride, and gets one that the rules allow.
  int64_t stride_bytes(size_t axis) const;
};

/// Writes the 128 bytes of a CUtensorMap. A GPU's context must be current.
void encode_tensor_map(const TensorMapLayout& layout, void* map);
/// The same, from any thread.
void encode_tensor_map(const Device& gpu, const TensorMapLayout& layout, void* map);

}  // namespace reprise
