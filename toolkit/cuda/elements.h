#pragma once

#include "runtime/cuda/explicit_graph.h"
#include "runtime/devices/array.h"

namespace reprise::cuda {

/// Nothing if the array is not dense, or no memset can write the value.
std::optional<MemsetNode> as_memset(const Array& to, double value);

}  // namespace reprise::cuda
