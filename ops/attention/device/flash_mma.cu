// Flash attention on mma.sync, for cards from Ampere on. online_softmax.cuh has the layout.
//
// Tiles in shared memory have a row for each query or key, padded by 16 bytes so that ldmatrix
// meets no bank twice. Values arrive while the scores are made, and the next keys while they are
// applied.
#include "ops/attention/device/online_softmax.cuh"

namespace reprise {

constexpr int kThreads = 128;
constexpr int kDepth = (kHeadSize + 15) / 16 * 16;
using Row = Element[kDepth + 8];

struct Shared {
  Row q[kQueries], k[kKeys], v[kKeys];
  float key_bias[kKeys];
};
static_assert(sizeof(Shared) <= kSharedBytes && kKeys <= kThreads);

/// Starts to copy rows from `first` on. What lies outside the head becomes zero.
template <int kRows>
RP_INLINE void fetch_rows(Row (&to)[kRows], const Element* head, Index stride, int first,
                          int rows) {
#pragma unroll
  for (int piece = threadIdx.x; piece < kRows * kDepth / 8; piece += kThreads) {
    const int row = piece / (kDepth / 8);
    const int column = piece % (kDepth / 8) * 8;
    const bool inside = first + row < rows && column < kHeadSize;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     uint32_t(__cvta_generic_to_shared(&to[row][column]))),
                 "l"(inside ? head + (first + row) * stride + column : head), "r"(inside ? 16 : 0)
                 : "memory");
  }
}

RP_INLINE void wait_for_rows() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
}

/// Four 8 by 8 matrices; each eight lanes give the rows of one.
template <bool kTransposed>
RP_INLINE void load_matrices(uint32_t (&m)[4], const Element* row) {
  const uint32_t address = __cvta_generic_to_shared(row);
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
  }
}

/// d += A B for 16 rows, 16 columns and a depth of 16.
RP_INLINE void multiply(float* d, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
#define RP_MMA(type, d, b)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"((d)[0]), "+f"((d)[1]), "+f"((d)[2]), "+f"((d)[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"((b)[0]), "r"((b)[1]))
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (kSame<Element, Half>) {
      RP_MMA("f16", d + 4 * half, b + 2 * half);
    } else {
      RP_MMA("bf16", d + 4 * half, b + 2 * half);
    }
  }
#undef RP_MMA
}

extern "C" __global__ __launch_bounds__(kThreads) void flash_mma(
    const __grid_constant__ Args args) {
  extern __shared__ __align__(16) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Place place(args, blockIdx.x);
  const int lane = threadIdx.x % 32;
  const Element* q = args.q + (place.batch * args.q_batch + place.head * args.q_head);
  const Element* k = args.k + (place.batch * args.k_batch + place.key_head * args.k_head);
  const Element* v = args.v + (place.batch * args.v_batch + place.key_head * args.v_head);
  wait_for_inputs();
  let_next_kernel_start();
  fetch_rows(shared.q, q, args.q_row, place.first_query, args.queries);
  fetch_rows(shared.k, k, args.k_row, 0, args.keys);

  OnlineSoftmax softmax;
  float out[kDepth / 2] = {};
  for (int tile = 0; tile < place.tiles; ++tile) {
    const float key_bias = place.key_bias(args, tile * kKeys + threadIdx.x % kKeys);
    wait_for_rows();
    fetch_rows(shared.v, v, args.v_row, tile * kKeys, args.keys);
    if (threadIdx.x < kKeys) shared.key_bias[threadIdx.x] = key_bias;

    float scores[kKeys / 2] = {};
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      uint32_t a[4];
      load_matrices<false>(a, &shared.q[threadIdx.x / 32 * 16 + lane % 16][depth + lane / 16 * 8]);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        load_matrices<false>(b,
                             &shared.k[key + lane / 16 * 8 + lane % 8][depth + lane / 8 % 2 * 8]);
        multiply(scores + key / 2, a, b);
      }
    }
    wait_for_rows();
    if (tile + 1 < place.tiles) fetch_rows(shared.k, k, args.k_row, (tile + 1) * kKeys, args.keys);

    uint32_t weights[kKeys / 16][4];
    softmax.absorb(args, place, tile, shared.key_bias, scores, weights, out);
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int column = 0; column < kDepth; column += 16) {
        uint32_t b[4];
        load_matrices<true>(b, &shared.v[key + lane % 16][column + lane / 16 * 8]);
        multiply(out + column / 2, weights[key / 16], b);
      }
    }
  }
  softmax.store(args, place, out);
}

}  // namespace reprise
