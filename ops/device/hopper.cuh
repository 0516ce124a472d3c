// Hopper's asynchronous machinery: mbarriers, the tensor copy engine (TMA), clusters and wgmma.
// Shared memory is named by 32-bit addresses throughout.
//
// A tile in shared memory has rows of 128 bytes, or else 64 or 32, in the swizzle that TMA writes
// and wgmma reads. It starts on a multiple of eight rows.
#pragma once

#include "ops/device/warp.cuh"

namespace reprise {

constexpr int kWarpgroupThreads = 128;

struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

/// The same place in the block `rank` of this cluster.
RP_INLINE uint32_t in_block(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

RP_INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
RP_INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

struct Barrier {
  uint32_t address;

  RP_INLINE Barrier operator[](int index) const { return {address + 8 * index}; }

  RP_INLINE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  RP_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  RP_INLINE void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                 : "memory");
  }
  /// Arrives, and holds the phase open until `bytes` have been copied in.
  RP_INLINE void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  RP_INLINE void wait(int parity = 0) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

/// Writes sums into the shared memory of the block `rank`, and counts them on its barrier.
template <class Sum>
RP_INLINE void st_async(uint32_t to, Barrier done, int rank, const Vector<Sum, 4>& sums) {
  const auto x = lanes<4>([&](int i) { return bits_as<float>(sums[i]); });
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(in_block(to, rank)),
      "r"(in_block(done.address, rank)), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3])
      : "memory");
}

RP_INLINE void st_async(uint32_t to, Barrier done, int rank, float x) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(
          in_block(to, rank)),
      "r"(in_block(done.address, rank)), "f"(x)
      : "memory");
}

/// Between a thread's own stores to shared memory and the barrier before a wgmma that reads them.
RP_INLINE void fence_for_async_reads() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Taking it from lane 0 tells the compiler that a warp agrees on it.
RP_INLINE int warpgroup() { return __shfl_sync(~0U, threadIdx.x / kWarpgroupThreads, 0); }

/// Ping-pong: the turn at the tensor cores passes from one warpgroup to another.
RP_INLINE void wait_for_turn(int group) {
  asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
}
RP_INLINE void give_turn(int group) {
  asm volatile("bar.arrive %0, 256;" ::"r"(1 + group) : "memory");
}

RP_INLINE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define RP_TMA(shape) "cp.async.bulk.tensor." shape ".shared::cluster.global"
#define RP_SIGNALLED ".mbarrier::complete_tx::bytes"

RP_INLINE void tma_load(uint32_t to, const TensorMap& map, Barrier done, int x, int y) {
  asm volatile(RP_TMA("2d") RP_SIGNALLED " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(&map),
               "r"(done.address), "r"(x), "r"(y)
               : "memory");
}

RP_INLINE void tma_load(uint32_t to, const TensorMap& map, Barrier done, int x, int y, int z,
                        int w) {
  asm volatile(RP_TMA("4d") RP_SIGNALLED " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
               "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}

RP_INLINE void tma_load(uint32_t to, const TensorMap& map, Barrier done, int x, int y, int z, int w,
                        int v) {
  asm volatile(RP_TMA("5d") RP_SIGNALLED " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
               "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)
               : "memory");
}

/// Writes, and signals, at the same addresses in both blocks of a cluster of two.
RP_INLINE void tma_multicast(uint32_t to, const TensorMap& map, Barrier done, int x, int y, int z,
                             int w) {
  asm volatile(RP_TMA("4d") RP_SIGNALLED
               ".multicast::cluster [%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(to),
               "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z), "r"(w), "h"(uint16_t{3})
               : "memory");
}

RP_INLINE void tma_multicast(uint32_t to, const TensorMap& map, Barrier done, int x, int y, int z,
                             int w, int v) {
  asm volatile(RP_TMA("5d") RP_SIGNALLED
               ".multicast::cluster [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(to),
               "l"(&map), "r"(done.address), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v),
               "h"(uint16_t{3})
               : "memory");
}

/// One tap of consecutive windows, starting with the window whose corner is (x, y) in `image`.
RP_INLINE void tma_load_im2col(uint32_t to, const TensorMap& map, Barrier done, int channel, int x,
                               int y, int image, uint16_t tap_x, uint16_t tap_y) {
  asm volatile(RP_TMA("4d") ".im2col" RP_SIGNALLED
                            " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
               "l"(&map), "r"(done.address), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(tap_x),
               "h"(tap_y)
               : "memory");
}

/// Contiguous bytes, a multiple of 16.
RP_INLINE void bulk_load(uint32_t to, const void* from, uint32_t bytes, Barrier done) {
  asm volatile("cp.async.bulk.shared::cluster.global" RP_SIGNALLED
               " [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(done.address)
               : "memory");
}

#undef RP_TMA
#undef RP_SIGNALLED

/// wgmma's descriptor of a tile, with its swizzle and the step between groups of eight rows.
template <int kRowBytes = kSwizzleBytes>
RP_INLINE uint64_t tile_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return (address & 0x3FFFF) >> 4 | 1ULL << 16 | (8ULL * kRowBytes >> 4) << 32 | kSwizzle << 62;
}
/// What to add to a descriptor to move it on by `bytes`.
constexpr uint64_t descriptor_step(int bytes) { return bytes >> 4; }

RP_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
RP_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kInFlight>
RP_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kInFlight) : "memory");
}

/// ptxas 13.0 can move a conversion of the sums to the top of its basic block, past a wait there.
/// So a branch that is never taken ends the wait's block.
RP_INLINE void wgmma_wait_all() {
  asm volatile(
      "{ .reg .pred never; .reg .u32 bytes;\n"
      "again: wgmma.wait_group.sync.aligned 0;\n"
      "mov.u32 bytes, %dynamic_smem_size; setp.eq.u32 never, bytes, 0; @never bra.uni again; }" ::
          : "memory");
}

/// Replaces the fragments of wgmmas that have been waited for. From one turn of a loop to the next,
/// ptxas 13.0 lends their registers out while those are in flight. So this seems to read them.
RP_INLINE void replace_fragments(uint32_t (&held)[4], const uint32_t (&next)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm volatile(
        "{ .reg .pred always; .reg .u32 bytes; mov.u32 bytes, %%dynamic_smem_size;\n"
        "setp.ne.u32 always, bytes, 1; @always mov.b32 %0, %1; }"
        : "+r"(held[i])
        : "r"(next[i]));
  }
}

/// For accumulators. A plain choice could become an index, which puts them all in local memory.
RP_INLINE float chosen(bool condition, float yes, float no) {
  asm("{ .reg .pred p; setp.ne.b32 p, %2, 0; selp.f32 %0, %0, %1, p; }"
      : "+f"(yes)
      : "f"(no), "r"(int(condition)));
  return yes;
}

RP_INLINE int32_t chosen(bool condition, int32_t yes, int32_t no) {
  return bits_as<int32_t>(chosen(condition, bits_as<float>(yes), bits_as<float>(no)));
}

/// Keeps the compiler from moving uses of an accumulator across the wait before this call.
template <int kCount>
RP_INLINE void pin(float (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}
template <int kCount>
RP_INLINE void pin(int32_t (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

}  // namespace reprise
