// What one warp can do on any card from Ampere on: cp.async, ldmatrix and mma.sync.
//
// In the fragments of an m16n8k16 MMA, lane 4 g + t holds
//
//     a[0], a[2]   row g, at k = 2 t and 2 t + 8 (each with the next)
//     b0, b1       column g, at the same k
//     d[0], d[1]   row g, columns 2 t and 2 t + 1
//
// and a[1], a[3], d[2] and d[3] likewise for row g + 8.
#pragma once

#include "ops/device/formula.h"
#include "ops/device/pdl.cuh"

namespace reprise {

RP_INLINE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

/// Tiles in shared memory have rows of this size.
constexpr int kSwizzleBytes = 128;

/// The offset of a row's piece of 16 bytes, in the swizzle that TMA writes and wgmma reads. Eight
/// rows' pieces then lie on different banks.
constexpr int swizzled(int row, int piece) { return row * kSwizzleBytes + (piece ^ row % 8) * 16; }

/// Starts to copy 16 bytes into shared memory, or zeros if not `inside`. It takes no cache policy:
/// with one, ptxas 13.0 can emit an illegal instruction.
RP_INLINE void cp_async(void* to, const void* from, bool inside = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(inside ? 16 : 0)
               : "memory");
}

/// The same for four bytes.
RP_INLINE void cp_async_word(void* to, const void* from, bool inside) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(inside ? 4 : 0)
               : "memory");
}

/// Closes a group of copies.
RP_INLINE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until all but the warp's latest kInFlight groups have arrived.
template <int kInFlight>
RP_INLINE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kInFlight) : "memory");
  __syncwarp();
}

/// `bytes` is a multiple of 16. Cards before Hopper have no such request.
RP_INLINE void prefetch_to_l2(const void* from, uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
#endif
}

/// One warp of each block pulls the block's share of the next GEMM's weights into the L2 cache.
template <class Args>
RP_INLINE void prefetch_next_weights(const Args& args) {
  constexpr int kPiece = 4096;

  const int blocks = gridDim.x * gridDim.y * gridDim.z;
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  for (int at = (threadIdx.x % 32 * blocks + block) * kPiece; at + kPiece <= args.next_bytes;
       at += 32 * blocks * kPiece) {
    prefetch_to_l2(args.next_weights + at, kPiece);
  }
}

/// Four 8 by 8 matrices; each eight lanes give the rows of one.
template <bool kTransposed = false>
RP_INLINE void ldmatrix(uint32_t (&m)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// d += A B for an M and N of 16, and one instruction's K.
template <class Mma>
RP_INLINE void mma_16x16(typename Mma::Sum* d, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  Mma::mma_sync(d, a, b[0], b[1]);
  Mma::mma_sync(d + 4, a, b[2], b[3]);
}

}  // namespace reprise
