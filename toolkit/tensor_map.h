#pragma once

#include "runtime/devices/processor.h"
#include "runtime/tensors/tensor_map.h"

namespace reprise {

/// Writes the 128 bytes of a CUtensorMap, from any thread.
void encode_tensor_map(const Processor& gpu, const TensorMapLayout& layout, void* map);

}  // namespace reprise
