// The blocks of a cluster, which Hopper lets read each other's shared memory.
#pragma once

#include "ops/device/formula.h"

namespace reprise {

/// What the threads of the cluster wrote before their arrival is seen after the wait. Threads that
/// have exited are not waited for.
RP_INLINE void publish_to_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
#endif
}
RP_INLINE void wait_for_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
#endif
}

/// The same object in the shared memory of the block `rank`.
template <class T>
RP_INLINE T& of_block(T& shared, int rank) {
  T* there = &shared;
#if __CUDA_ARCH__ >= 900
  asm("mapa.u64 %0, %0, %1;" : "+l"(there) : "r"(rank));
#endif
  return *there;
}

}  // namespace reprise
