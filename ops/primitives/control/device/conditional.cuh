#pragma once

#include "ops/primitives/control/device/handles.h"
#include "runtime/tensors/device/numbers.h"

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(uint64_t handle,
                                                                      uint32_t value);

namespace reprise {

/// Decides a conditional node. Its handle comes in the place of an address.
RP_INLINE void set_condition(void* handle, bool holds) {
  const auto condition = reinterpret_cast<uint64_t>(handle);
  if (condition != kNoCondition) cudaGraphSetConditional(condition, holds);
}

}  // namespace reprise
