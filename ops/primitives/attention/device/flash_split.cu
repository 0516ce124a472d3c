// Flash attention in split float32 (see ops/device/split.h). online_softmax.cuh has the layout.
//
// split_kv.cu has left K and V as ready tiles, which a pipeline of two stages copies in. The scales
// of V's rows go into P, so that a masked key costs no accuracy. Each tile's P V starts from zero,
// since tensor cores truncate their sums.
#include "ops/device/hopper.cuh"
#include "ops/primitives/attention/device/online_softmax.cuh"
#include "ops/primitives/attention/device/split_tile.cuh"

namespace reprise {

template <class Config>
struct FlashSplit {
  using Args = Config::Args;  // Flash's; split; q, with its batch, head and row strides
  using Index = Config::Index;
  using QkMma = Config::QkMma;
  using PvMma = Config::PvMma;
  static constexpr int kPaddedDim = Config::kPaddedDim;  // 32, 64 or 128
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr int kMinBlocks = Config::kMinBlocks;
  static constexpr bool kUsesWgmma = Config::kUsesWgmma;  // or else mma.sync

  using Work = Flash<Config>::Work;
  using OnlineSoftmax = Flash<Config>::OnlineSoftmax;
  static constexpr int kHeadDim = Flash<Config>::kHeadDim;
  static constexpr int kBlockM = Flash<Config>::kBlockM;
  static constexpr int kBlockN = Flash<Config>::kBlockN;
  static constexpr int kThreads = 2 * kBlockM;

  using QTile = SplitTile<kBlockM, kPaddedDim>;
  using KvTile = SplitTile<kBlockN, kPaddedDim>;
  using Source = SplitKvTile<kBlockN, kPaddedDim>;
  static constexpr int kPieces = QTile::kPieces;
  static constexpr int kPanelColumns = kPaddedDim < 64 ? kPaddedDim : 64;

  struct Shared {
    QTile q;
    KvTile kv[2][2];  // for each stage
    float kv_sizes[2][2][kBlockN], key_bias[2][kBlockN], q_sizes[kBlockM];
    uint64_t full[2];
  };
  static_assert(sizeof(Shared) <= kSharedBytes && kBlockN <= kThreads);

  template <int kRows>
  static RP_INLINE uint64_t descriptor(SplitTile<kRows, kPaddedDim>& tile, int row, int piece) {
    return tile_descriptor(shared_address(&tile)) +
           descriptor_step((piece / 8 * kRows + row) * kSwizzleBytes + piece % 8 * 16);
  }

  static RP_INLINE void load(Shared& shared, int stage, const Source& source) {
    const Barrier full{shared_address(&shared.full[stage])};
    const auto copy = [&](auto& to, const auto& from) {
      if constexpr (kUsesWgmma) {
        if (threadIdx.x == 0) bulk_load(shared_address(&to), &from, sizeof from, full);
      } else {
#pragma unroll
        for (int i = threadIdx.x; i < sizeof from / 16; i += kThreads)
          cp_async(reinterpret_cast<uint4*>(&to) + i, reinterpret_cast<const uint4*>(&from) + i);
      }
    };
    if constexpr (kUsesWgmma) {
      if (threadIdx.x == 0) full.expect(sizeof source);
    }
    copy(shared.kv[stage], source.tiles);
    copy(shared.kv_sizes[stage], source.sizes);
    if constexpr (!kUsesWgmma) cp_async_commit();
  }

  using Scores = float[kBlockN / 2];
  using Panel = float[kPanelColumns / 2];
  struct Probabilities {
    uint32_t hi[kBlockN / 16][4], lo[kBlockN / 16][4];
    float sizes[2];
  };

  static RP_INLINE void multiply_qk(QTile& q, KvTile& k, Scores& s) {
    constexpr int kSteps = (kHeadDim + 15) / 16;
    const int lane = threadIdx.x % 32;
    if constexpr (kUsesWgmma) {
      const int row = warpgroup() * 64;
      wgmma_fence();
#pragma unroll
      for (int term = 0; term < 3; ++term) {
#pragma unroll
        for (int step = 0; step < kSteps; ++step) {
          QkMma::wgmma(s, descriptor(q, row, (term == 0) * kPieces + 2 * step),
                       descriptor(k, 0, (term == 1) * kPieces + 2 * step), term + step > 0);
        }
      }
      wgmma_commit();
      wgmma_wait_all(), pin(s);
    } else {
#pragma unroll
      for (int i = 0; i < kBlockN / 2; ++i) s[i] = 0;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        uint32_t a[2][4];
#pragma unroll
        for (int lo = 0; lo < 2; ++lo) {
          ldmatrix(a[lo],
                   q.at(threadIdx.x / 32 * 16 + lane % 16, lo * kPieces + 2 * step + lane / 16));
        }
#pragma unroll
        for (int key = 0; key < kBlockN; key += 16) {
          uint32_t b[2][4];
#pragma unroll
          for (int lo = 0; lo < 2; ++lo) {
            ldmatrix(b[lo],
                     k.at(key + lane / 16 * 8 + lane % 8, lo * kPieces + 2 * step + lane / 8 % 2));
          }
#pragma unroll
          for (int term = 0; term < 3; ++term)
            mma_16x16<QkMma>(s + key / 2, a[term == 0], b[term == 1]);
        }
      }
    }
  }

  static RP_INLINE void multiply_pv(KvTile& v, const Probabilities& p, int panel, Panel& d) {
    const int lane = threadIdx.x % 32;
    if constexpr (kUsesWgmma) {
      wgmma_fence();
#pragma unroll
      for (int term = 0; term < 3; ++term) {
#pragma unroll
        for (int step = 0; step < kBlockN / 16; ++step) {
          PvMma::wgmma_nn(d, term == 0 ? p.lo[step] : p.hi[step],
                          descriptor(v, 16 * step, (term == 1) * kPieces + 8 * panel),
                          term + step > 0);
        }
      }
      wgmma_commit();
      wgmma_wait_all(), pin(d);
    } else {
#pragma unroll
      for (int i = 0; i < kPanelColumns / 2; ++i) d[i] = 0;
#pragma unroll
      for (int step = 0; step < kBlockN / 16; ++step) {
#pragma unroll
        for (int column = 0; column < kPanelColumns; column += 16) {
          if (64 * panel + column >= kHeadDim) break;
          uint32_t b[2][4];
#pragma unroll
          for (int lo = 0; lo < 2; ++lo) {
            ldmatrix<true>(b[lo], v.at(16 * step + lane % 16,
                                       lo * kPieces + 8 * panel + column / 8 + lane / 16));
          }
#pragma unroll
          for (int term = 0; term < 3; ++term)
            mma_16x16<PvMma>(d + column / 2, term == 0 ? p.lo[step] : p.hi[step], b[term == 1]);
        }
      }
    }
  }

  /// Calls `visit(i, r, size)` for each score, with its row and its key's entry of `sizes`.
  template <class Visit>
  static RP_INLINE void for_each_score(const float* sizes, const Visit& visit) {
#pragma unroll
    for (int j = 0; j < kBlockN / 8; ++j) {
      const auto pair = load_vector<2>(sizes + 8 * j + threadIdx.x % 4 * 2);
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(4 * j + i, i / 2, pair[i % 2]);
    }
  }

  static RP_INLINE Probabilities split(Scores& s, const float* v_sizes) {
    float greatest[2] = {};
    for_each_score(v_sizes, [&](int i, int r, float size) {
      s[i] *= size;
      greatest[r] = fmaxf(greatest[r], s[i]);
    });
    Probabilities p;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float scale = scale_for(greatest_of_lanes<4>(greatest[r]));
      p.sizes[r] = inverse(scale);
#pragma unroll
      for (int j = 0; j < kBlockN / 8; ++j) {
        split_pair(s[4 * j + 2 * r] * scale, s[4 * j + 2 * r + 1] * scale,
                   p.hi[j / 2][j % 2 * 2 + r], p.lo[j / 2][j % 2 * 2 + r]);
      }
    }
    return p;
  }

  static RP_INLINE void run(const Args& args) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Work work(args, blockIdx.x);
    const Index tiles_of_head = (args.keys + kBlockN - 1) / kBlockN;
    const Source* sources =
        static_cast<const Source*>(args.split) +
        (Index(work.batch) * (args.heads / args.gqa_group) + work.kv_head) * tiles_of_head;
    const Barrier full{shared_address(shared.full)};
    const auto load_bias = [&](int tile) {
      return work.key_bias(args, tile * kBlockN + threadIdx.x % kBlockN);
    };
    if constexpr (kUsesWgmma) {
      if (threadIdx.x == 0) full[0].init(1), full[1].init(1);
    }
    wait_for_inputs();
    let_next_kernel_start();
    if (work.is_idle(args)) return;
    load(shared, 0, sources[0]);
    float key_bias = load_bias(0);
    shared.q.template fill<kThreads, kHeadDim>(
        shared.q_sizes,
        args.q +
            (work.batch * args.q_batch + work.head * args.q_head + work.first_row * args.q_row),
        Index(args.q_row), work.first_query, work.queries(args));
    if constexpr (kUsesWgmma) fence_for_async_reads();

    OnlineSoftmax softmax;
    float out[kPaddedDim / 2] = {};
    // Knowing the first tile, NVRTC peels every turn off a fixed length, which floods the I-cache.
    int tile = 0;
    asm volatile("" : "+r"(tile));
#pragma unroll 1
    for (; tile < work.tiles; ++tile) {
      const int stage = tile % 2;
      if (threadIdx.x < kBlockN) shared.key_bias[stage][threadIdx.x] = key_bias;
      if constexpr (!kUsesWgmma) cp_async_wait<0>();
      __syncthreads();  // no warp reads the other stage any more
      if (tile + 1 < work.tiles) load(shared, 1 - stage, sources[tile + 1]);
      key_bias = load_bias(tile + 1);
      if constexpr (kUsesWgmma) full[stage].wait(tile / 2 % 2);

      Scores s;
      multiply_qk(shared.q, shared.kv[stage][0], s);
      const auto q_sizes =
          lanes<2>([&](int r) { return shared.q_sizes[work.query(r) - work.first_query]; });
      for_each_score(shared.kv_sizes[stage][0],
                     [&](int i, int r, float size) { s[i] *= q_sizes[r] * size; });
      softmax.absorb(args, work, tile, shared.key_bias[stage], s, out,
                     [&](int j, int r, float low, float high) {
                       s[4 * j + 2 * r] = low, s[4 * j + 2 * r + 1] = high;
                     });
      const Probabilities p = split(s, shared.kv_sizes[stage][1]);
#pragma unroll
      for (int panel = 0; panel < kPaddedDim / kPanelColumns; ++panel) {
        Panel d;
        multiply_pv(shared.kv[stage][1], p, panel, d);
#pragma unroll
        for (int i = 0; i < kPanelColumns / 2; ++i)
          out[panel * kPanelColumns / 2 + i] += d[i] * p.sizes[i / 2 % 2];
      }
    }
    softmax.store(args, work, out);
  }
};

}  // namespace reprise
