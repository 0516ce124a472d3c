// Flash attention on mma.sync, for cards from Ampere on. online_softmax.cuh has the layout.
//
// Tiles in shared memory have a row for each query or key, padded by 16 bytes so that ldmatrix
// meets no bank twice. Values arrive while the scores are made, and the next keys while they are
// applied.
#include "ops/device/warp.cuh"
#include "ops/primitives/attention/device/online_softmax.cuh"

namespace reprise {

template <class Config>
struct FlashMma {
  using Args = Config::Args;  // Flash's; q, k and v, each with its batch, head and row strides
  using Index = Config::Index;
  using Mma = Config::Mma;
  using Element = Mma::Element;
  static constexpr int kHeadDim = Config::kHeadDim;
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr int kThreads = 128;

  using Work = Flash<Config>::Work;
  using OnlineSoftmax = Flash<Config>::OnlineSoftmax;
  static constexpr int kBlockM = Flash<Config>::kBlockM;
  static constexpr int kBlockN = Flash<Config>::kBlockN;

  static constexpr int kPaddedDim = (kHeadDim + 15) / 16 * 16;
  using Row = Element[kPaddedDim + 8];

  struct Shared {
    Row q[kBlockM], k[kBlockN], v[kBlockN];
    float key_bias[kBlockN];
  };
  static_assert(sizeof(Shared) <= kSharedBytes && kBlockN <= kThreads);

  /// Starts to copy rows from `first` on. What lies outside the head becomes zero.
  template <int kRows>
  static RP_INLINE void fetch_rows(Row (&to)[kRows], const Element* head, Index stride, int first,
                                   int rows) {
#pragma unroll
    for (int piece = threadIdx.x; piece < kRows * kPaddedDim / 8; piece += kThreads) {
      const int row = piece / (kPaddedDim / 8);
      const int column = piece % (kPaddedDim / 8) * 8;
      const bool inside = first + row < rows && column < kHeadDim;
      cp_async(&to[row][column], inside ? head + (first + row) * stride + column : head, inside);
    }
  }

  static RP_INLINE void wait_for_rows() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }

  static RP_INLINE void run(const Args& args) {
    extern __shared__ __align__(16) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Work work(args, blockIdx.x);
    const int lane = threadIdx.x % 32;
    const Element* q = args.q + (work.batch * args.q_batch + work.head * args.q_head +
                                 work.first_row * args.q_row);
    const Element* k = args.k + (work.batch * args.k_batch + work.kv_head * args.k_head +
                                 work.first_row * args.k_row);
    const Element* v = args.v + (work.batch * args.v_batch + work.kv_head * args.v_head +
                                 work.first_row * args.v_row);
    wait_for_inputs();
    let_next_kernel_start();
    if (work.is_idle(args)) return;
    fetch_rows(shared.q, q, args.q_row, work.first_query, work.queries(args));
    fetch_rows(shared.k, k, args.k_row, 0, work.keys(args));

    OnlineSoftmax softmax;
    float out[kPaddedDim / 2] = {};
    for (int tile = 0; tile < work.tiles; ++tile) {
      const float key_bias = work.key_bias(args, tile * kBlockN + threadIdx.x % kBlockN);
      wait_for_rows();
      fetch_rows(shared.v, v, args.v_row, tile * kBlockN, work.keys(args));
      if (threadIdx.x < kBlockN) shared.key_bias[threadIdx.x] = key_bias;

      float scores[kBlockN / 2] = {};
#pragma unroll
      for (int dim = 0; dim < kPaddedDim; dim += 16) {
        uint32_t a[4];
        ldmatrix(a, &shared.q[threadIdx.x / 32 * 16 + lane % 16][dim + lane / 16 * 8]);
#pragma unroll
        for (int key = 0; key < kBlockN; key += 16) {
          uint32_t b[4];
          ldmatrix(b, &shared.k[key + lane / 16 * 8 + lane % 8][dim + lane / 8 % 2 * 8]);
          mma_16x16<Mma>(scores + key / 2, a, b);
        }
      }
      wait_for_rows();
      if (tile + 1 < work.tiles)
        fetch_rows(shared.k, k, args.k_row, (tile + 1) * kBlockN, work.keys(args));

      uint32_t p[kBlockN / 16][4];
      softmax.absorb(args, work, tile, shared.key_bias, scores, p, out);
#pragma unroll
      for (int key = 0; key < kBlockN; key += 16) {
#pragma unroll
        for (int column = 0; column < kPaddedDim; column += 16) {
          uint32_t b[4];
          ldmatrix<true>(b, &shared.v[key + lane % 16][column + lane / 16 * 8]);
          mma_16x16<Mma>(out + column / 2, p[key / 16], b);
        }
      }
    }
    softmax.store(args, work, out);
  }
};

}  // namespace reprise
