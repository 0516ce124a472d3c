// The vendor trait for NVIDIA's cards. Kernel bodies that are written against a trait need only
// another like this to run elsewhere.
#pragma once

#include "ops/device/formula.h"
#include "ops/device/pdl.cuh"

namespace reprise {

struct Nvidia {
  static constexpr int kWarpSize = 32;

  static RP_INLINE int thread() { return threadIdx.x; }
  static RP_INLINE int block() { return blockIdx.x; }
  static RP_INLINE void sync_block() { __syncthreads(); }
  static RP_INLINE void wait_for_inputs() {
    reprise::wait_for_inputs();
    let_next_kernel_start();
  }

  /// The value of the lane whose number differs in the bits of `mask`.
  template <class T>
  static RP_INLINE T shuffle_xor(const T& value, int mask) {
    struct Words {
      uint32_t items[sizeof(T) / 4];
    };
    auto words = bits_as<Words>(value);
#pragma unroll
    for (uint32_t& word : words.items) word = __shfl_xor_sync(~0U, word, mask);
    return bits_as<T>(words);
  }

  /// Room for one T from each warp of the block.
  template <class T>
  static RP_INLINE T* warp_slots() {
    __shared__ __align__(16) char slots[32 * sizeof(T)];
    return reinterpret_cast<T*>(slots);
  }
};

}  // namespace reprise
