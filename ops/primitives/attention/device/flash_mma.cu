// Flash attention on mma.sync, for cards from Ampere on. online_softmax.cuh has the layout.
//
// Tiles in shared memory have a row for each query or key, padded by 16 bytes so that ldmatrix
// meets no bank twice. Values arrive while the scores are made, and the next keys while they are
// applied.
#include "ops/device/warp.cuh"
#include "ops/primitives/attention/device/online_softmax.cuh"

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
    copy_piece(&to[row][column], inside ? head + (first + row) * stride + column : head, inside);
  }
}

RP_INLINE void wait_for_rows() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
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
      load_matrices(a, &shared.q[threadIdx.x / 32 * 16 + lane % 16][depth + lane / 16 * 8]);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t b[4];
        load_matrices(b, &shared.k[key + lane / 16 * 8 + lane % 8][depth + lane / 8 % 2 * 8]);
        mma<Element>(scores + key / 2, a, b);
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
        mma<Element>(out + column / 2, weights[key / 16], b);
      }
    }
  }
  softmax.store(args, place, out);
}

}  // namespace reprise
