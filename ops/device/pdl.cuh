// A kernel's side of programmatic dependent launch (PDL), which is a programmatic edge in a graph.
//
// Each of our kernels may start before its predecessor ends. Until wait_for_inputs() it may read
// only constants and may write no global memory. Every block with work must make that call, because
// only through it does this kernel's end imply the end of all before it.
#pragma once

#include "runtime/tensors/device/numbers.h"

namespace reprise {

RP_INLINE void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Once a thread of every block has called this, the next kernel may start its own preparations.
/// Call it after wait_for_inputs(): any earlier, that kernel's blocks crowd onto the few
/// multiprocessors that the kernel before this one left free, and then compete with each other.
/// gemv.cu and the callers of KernelLaunch::start_next_early() have their reasons for other
/// moments.
RP_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Each kernel's entry point calls it.
template <class Args>
RP_INLINE void let_next_kernel_start_early(const Args& args) {
  if constexpr (requires { args.starts_next_early; }) {
    if (args.starts_next_early) let_next_kernel_start();
  }
}

}  // namespace reprise
