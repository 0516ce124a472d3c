#pragma once

#include "runtime/device/numbers.h"

extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(uint64_t handle,
                                                                      uint32_t value);

namespace reprise {

/// Decides a conditional node. Its handle comes in the place of an address; all ones is none.
RP_INLINE void set_condition(void* handle, bool holds) {
  const auto condition = reinterpret_cast<uint64_t>(handle);
  if (condition != ~uint64_t{0}) cudaGraphSetConditional(condition, holds);
}

}  // namespace reprise
