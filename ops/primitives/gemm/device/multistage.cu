// The float32 and 8-bit GEMM for any card and any sizes, on a cp.async pipeline. A convolution is
// an implicit GEMM, whose K runs over the taps and then the channels. bands.cuh has the
// accumulators' layout.
//
// It multiplies 8-bit codes on mma.sync, and with kSplits split float32 too (see split_a.cuh).
// Plain float32 takes FMA instructions. A block's warps divide its tile's M. For small problems
// they also divide K: a stage then holds a K tile for each, and they add up at the end.
#include "ops/device/quantise.h"
#include "ops/primitives/gemm/device/bands.cuh"
#include "ops/primitives/gemm/device/split_a.cuh"
#include "ops/primitives/gemm/device/window.h"
#include "ops/primitives/quantise/device/range_finder.cuh"

namespace reprise {

template <class Config>
struct MultistageGemm {
  // m, n and k, for each of a batch or of a convolution's groups; a and b, each with its batch, row
  // and k strides; b_length; out and out_pitch; a convolution's height, width, out_height and
  // out_width; with kSplits, column_roots and k_scales; with kScaleBlock, block_scales
  using Args = Config::Args;
  using Index = Config::Index;
  using Element = Config::Element;
  using Mma = Config::Mma;  // float16's for FP8, on a card that has none for that
  using Epilogue = Config::Epilogue;
  using Copy = Config::Copy;
  static constexpr int kWarpsM = Config::kWarpsM;
  static constexpr int kWarpsK = Config::kWarpsK;
  static constexpr int kStrips = Config::kStrips;  // of 16 rows, in each warp
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kStages = Config::kStages;
  static constexpr bool kSplits = Config::kSplits;
  static constexpr bool kPromotesFma = Config::kPromotesFma;
  static constexpr bool kHasKScales = Config::kHasKScales;
  static constexpr int kScaleBlock = Config::kScaleBlock;  // the K of each scale of codes, or 0
  static constexpr bool kIsConv = Config::kIsConv;
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kChannels = Config::kChannels;   // the K of one tap
  static constexpr bool kAlignedA = Config::kAlignedA;  // each piece of K is one aligned vector
  static constexpr bool kAlignedB = Config::kAlignedB;
  static constexpr bool kWeightsAreConstant = Config::kWeightsAreConstant;

  static constexpr int kThreads = 32 * kWarpsM * kWarpsK;
  static constexpr int kBlockM = 16 * kStrips * kWarpsM;
  static constexpr int kPieceK = 16 / sizeof(Element);
  static constexpr int kBlockK = 8 * kPieceK;
  static constexpr int kMinBlocks = Config::kMinBlocks;

  static constexpr int kWidth = Epilogue::kWidth;
  static constexpr int kBandWidth = kWidth > 2 ? kWidth : 2;
  using Sum = Config::Sum;
  using Layout = Bands<Sum, kBlockN, kBandWidth>;
  using Accumulators = Layout::Accumulators[kStrips];
  using Strip = SplitStrip<kHasKScales>;

  struct KTile {
    char a[kBlockM * kSwizzleBytes], b[kBlockN * kSwizzleBytes];
  };
  using Stage = KTile[kWarpsK];

  /// The block's tile. Neighbouring blocks share rows of A.
  struct Tile {
    Index row, column, batch;

    RP_INLINE explicit Tile(const Args& args) {
      const Index across = (args.n + kBlockN - 1) / kBlockN;
      const Index down = (args.m + kBlockM - 1) / kBlockM;
      const Index line = quotient(Index(blockIdx.x), across);
      batch = quotient(line, down);
      row = (line - batch * down) * kBlockM;
      column = (blockIdx.x - line * across) * kBlockN;
    }
  };

  /// Of each stage, a thread loads the same piece of K in every kRowStep-th row.
  class Loader {
   public:
    RP_INLINE Loader(const Args& args, const Tile& tile) : args_(args), tile_(tile) {
#pragma unroll
      for (int i = 0; i < kRowsOfA; ++i) {
        const Index row = min(tile.row + first_row() + i * kRowStep, Index(args.m - 1));
        Index pixel = row;
        if constexpr (kIsConv) {
          const Index line = quotient(row, Index(args.out_width));
          const Index image = quotient(line, Index(args.out_height));
          x_[i] = (row - line * args.out_width) * kWindow.stride_x - kWindow.pad_x;
          y_[i] = (line - image * args.out_height) * kWindow.stride_y - kWindow.pad_y;
          pixel = (image * args.height + y_[i]) * args.width + x_[i];
        }
        starts_[i] = tile.batch * args.a_batch + pixel * args.a_row;
      }
    }

    RP_INLINE void load_a(Stage& stage, int step) const {
#pragma unroll
      for (int word = 0; word < (kAlignedA ? 1 : 4); ++word) {
        const Index k = first_k(step) + word;
        const int tap = kIsConv ? uint32_t(k) / kChannels : 0;
        const int dx = tap % kWindow.width * kWindow.dilation_x;
        const int dy = tap / kWindow.width * kWindow.dilation_y;
        const Index offset =
            kIsConv ? (dy * args_.width + dx) * args_.a_row + (k - tap * kChannels) : k * args_.a_k;
#pragma unroll
        for (int i = 0; i < kRowsOfA; ++i) {
          bool inside = k < args_.k;
          if constexpr (kIsConv) {
            inside &= (uint32_t(x_[i] + dx) < uint32_t(args_.width)) &
                      (uint32_t(y_[i] + dy) < uint32_t(args_.height));
          }
          copy<kAlignedA>(own(stage).a, i, word, args_.a + (inside ? starts_[i] + offset : 0),
                          inside);
        }
      }
    }

    RP_INLINE void load_b(Stage& stage, int step) const {
#pragma unroll
      for (int i = 0; i < (kBlockN + kRowStep - 1) / kRowStep; ++i) {
        const int tile_row = first_row() + i * kRowStep;
        if (kBlockN % kRowStep != 0 && tile_row >= kBlockN) break;
        const Index row = tile_.column + Layout::row_of_b(tile_row);
        const Index start =
            tile_.batch * args_.b_batch + min(row, Index(args_.n - 1)) * args_.b_row;
#pragma unroll
        for (int word = 0; word < (kAlignedB ? 1 : 4); ++word) {
          const Index k = first_k(step) + word;
          const bool inside = k < args_.b_length;
          copy<kAlignedB>(own(stage).b, i, word, args_.b + (inside ? start + k * args_.b_k : 0),
                          inside);
        }
      }
    }

   private:
    static constexpr int kRowStep = kThreads / (8 * kWarpsK);
    static constexpr int kRowsOfA = kBlockM / kRowStep;

    static RP_INLINE int first_row() { return threadIdx.x / (8 * kWarpsK); }
    static RP_INLINE Index first_k(int step) {
      return Index(step) * kWarpsK * kBlockK + threadIdx.x % (8 * kWarpsK) * kPieceK;
    }
    static RP_INLINE KTile& own(Stage& stage) { return stage[threadIdx.x / 8 % kWarpsK]; }

    template <bool kAligned>
    static RP_INLINE void copy(char* tile, int i, int word, const void* from, bool inside) {
      char* to = tile + swizzled(first_row() + i * kRowStep, threadIdx.x % 8) + 4 * word;
      kAligned ? cp_async(to, from, inside) : cp_async_word(to, from, inside);
    }

    const Args& args_;
    const Tile& tile_;
    Index starts_[kRowsOfA];
    int x_[kRowsOfA], y_[kRowsOfA];
  };

  static RP_INLINE void mma_k_tile(Accumulators& d, Strip (&strips)[kStrips], const char* a,
                                   const char* b, int step, const float* k_scales) {
    typename Strip::Fragments parts[kStrips];
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      parts[strip] =
          strips[strip].split(shared_address(a + strip * 16 * kSwizzleBytes), k_scales, step);
      strips[strip].rescale(step, d[strip]);
    }
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < kBlockN / 16; ++j) {
      // Promoting after each K tile needs no second set of accumulators.
      float sums[kStrips][8] = {};
#pragma unroll
      for (int part = 1; part >= 0; --part) {
        uint32_t weights[2][4];  // lo, and then hi
#pragma unroll
        for (int k = 0; k < 2; ++k) {
          ldmatrix(weights[k], b + swizzled(16 * j + lane / 16 * 8 + lane % 8,
                                            4 * part + 2 * k + lane / 8 % 2));
        }
#pragma unroll
        for (int i = 2 * part * kStrips; i < 4 * kStrips; ++i) {
          const auto& x = parts[i % kStrips];
          const int k = i / kStrips % 2;
          mma_16x16<Mma>(sums[i % kStrips], i < 2 * kStrips ? x.lo[k] : x.hi[k], weights[k]);
        }
      }
#pragma unroll
      for (int i = 0; i < 8 * kStrips; ++i) d[i / 8][8 * j + i % 8] += sums[i / 8][i % 8];
    }
  }

  /// d += A B for 32 codes along K.
  static RP_INLINE void mma_codes(Mma::Sum* d, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
    if constexpr (Mma::kK == 32) {
      mma_16x16<Mma>(d, a, b);
    } else {
      // Which k sits where in a fragment is free, as long as A and B agree.
      const auto wide = [](uint32_t word, bool upper) {
        return widen_float8<Half, false, true>(word, upper);
      };
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        mma_16x16<Mma>(
            d,
            {wide(a[2 * k], false), wide(a[2 * k + 1], false), wide(a[2 * k], true),
             wide(a[2 * k + 1], true)},
            {wide(b[k], false), wide(b[k], true), wide(b[k + 2], false), wide(b[k + 2], true)});
      }
    }
  }

  /// Adds the sums of a tile's j-th 16 rows of B, in the block of K that holds `k`.
  static RP_INLINE void add_scaled(Accumulators& d, const typename Mma::Sum (&sums)[kStrips][8],
                                   const Args& args, Index first_column, int j, Index k) {
    const Index block = quotient(min(k, Index(args.k - 1)), Index(kScaleBlock));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Index column = first_column + Layout::row_of_b(16 * j + 8 * half) + Layout::column();
      const auto scales =
          load_vector<2>(args.block_scales + (block * args.n + min(column, Index(args.n - 2))));
#pragma unroll
      for (int i = 0; i < 4 * kStrips; ++i) {
        const int slot = 4 * half + i % 4;
        d[i / 4][8 * j + slot] += float(sums[i / 4][slot]) * scales[i % 2];
      }
    }
  }

  static RP_INLINE void quantised_k_tile(Accumulators& d, const char* a, const char* b,
                                         const Args& args, Index first_column, Index first_k) {
    // Scaled sums, and those of FP8, are promoted at least after each K tile. Others are exact.
    constexpr int kMmas = (kScaleBlock > 0 && kScaleBlock < kBlockK ? kScaleBlock : kBlockK) / 32;
    const int lane = threadIdx.x % 32;
    uint32_t rows[kStrips][4][4];
#pragma unroll
    for (int i = 0; i < 4 * kStrips; ++i)
      ldmatrix(rows[i / 4][i % 4], a + swizzled(i / 4 * 16 + lane % 16, i % 4 * 2 + lane / 16));
#pragma unroll
    for (int j = 0; j < kBlockN / 16; ++j) {
#pragma unroll
      for (int first = 0; first < 4; first += kMmas) {
        typename Mma::Sum sums[kStrips][8] = {};
#pragma unroll
        for (int k = first; k < first + kMmas; ++k) {
          uint32_t weights[4];
          ldmatrix(weights, b + swizzled(16 * j + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2));
#pragma unroll
          for (int strip = 0; strip < kStrips; ++strip) {
            if constexpr (kIsFloat<Sum>) {
              mma_codes(sums[strip], rows[strip][k], weights);
            } else {
              mma_codes(d[strip] + 8 * j, rows[strip][k], weights);
            }
          }
        }
        if constexpr (kScaleBlock > 0) {
          add_scaled(d, sums, args, first_column, j, first_k + 32 * first);
        } else if constexpr (kIsFloat<Sum>) {
#pragma unroll
          for (int i = 0; i < 8 * kStrips; ++i) d[i / 8][8 * j + i % 8] += sums[i / 8][i % 8];
        }
      }
    }
  }

  /// Fills the accumulators that an MMA would.
  static RP_INLINE void fma_k_tile(Accumulators& d, const char* a, const char* b, Index k_left) {
    const auto load = [](const char* tile, int row, int piece) {
      return load_vector<4>(reinterpret_cast<const float*>(tile + swizzled(row, piece)));
    };
    const int pieces = min(Index(8), (k_left + 3) / 4);
#pragma unroll 2
    for (int piece = 0; piece < pieces; ++piece) {
      const auto x =
          lanes<2 * kStrips>([&](int r) { return load(a, 8 * r + threadIdx.x % 32 / 4, piece); });
#pragma unroll
      for (int column = 0; column < kBlockN / 4; ++column) {
        const auto w = load(b, column / 2 * 8 + threadIdx.x % 4 * 2 + column % 2, piece);
#pragma unroll
        for (int i = 0; i < 4 * 2 * kStrips; ++i) {
          const int r = i % (2 * kStrips);
          d[r / 2][column / 2 * 4 + r % 2 * 2 + column % 2] +=
              x[r][i / (2 * kStrips)] * w[i / (2 * kStrips)];
        }
      }
    }
  }

  static RP_INLINE void promote(Accumulators& from, Accumulators& to) {
#pragma unroll
    for (int i = 0; i < kStrips * kBlockN / 2; ++i) {
      Sum& sum = from[i % kStrips][i / kStrips];
      to[i % kStrips][i / kStrips] += sum;
      sum = 0;
    }
  }

  /// Leaves the sums with the warps that have the first share of K.
  static RP_INLINE void add_up(Accumulators& d, char* memory) {
    constexpr int kOwners = kThreads / kWarpsK;
    constexpr int kSums = kBlockN / 2;
    const auto slot = [&](int part, int i) -> Sum& {
      return reinterpret_cast<Sum*>(
          memory)[((part - 1) * kStrips * kSums + i) * kOwners + threadIdx.x % kOwners];
    };
    __syncthreads();  // no warp reads a stage any more
#pragma unroll
    for (int i = 0; i < kStrips * kSums; ++i) {
      if (threadIdx.x >= kOwners) slot(threadIdx.x / kOwners, i) = d[i / kSums][i % kSums];
    }
    __syncthreads();
    if (threadIdx.x >= kOwners) return;
#pragma unroll
    for (int i = 0; i < kStrips * kSums; ++i) {
#pragma unroll
      for (int part = 1; part < kWarpsK; ++part) d[i / kSums][i % kSums] += slot(part, i);
    }
  }

  /// A large tile has no registers for all of its epilogue's operands at once.
  static constexpr int kRounds = kStrips * kBlockN > 64 ? kBlockN / 32 : 1;
  static_assert(kRounds == 1 || kWarpsK == 1);

  /// One thread's vectors of the result. A batch continues the rows, and groups the columns.
  class Results {
   public:
    RP_INLINE Results(const Args& args, const Tile& tile, int warp_row)
        : args_(args),
          batch_(tile.batch),
          row_(tile.row + warp_row + threadIdx.x % 32 / 4),
          column_(tile.column + Layout::column()) {}

    RP_INLINE void load_operands(int round) {
#pragma unroll
      for (int v = round * kInRound; v < (round + 1) * kInRound; ++v) {
        const Index column = out_column(column_of(v) < args_.n ? column_of(v) : 0);
        if constexpr (kSplits) roots_[v] = load_vector<kWidth>(args_.column_roots + column);
        columns_[v] = Epilogue::load_columns(args_, column);
#pragma unroll
        for (int r = 0; r < 2 * kStrips; ++r) {
          cells_[v][r] =
              Epilogue::load_cells(args_, out_row(min(row_ + 8 * r, Index(args_.m - 1))), column);
        }
      }
    }

    RP_INLINE void unscale(Accumulators& d, const Strip (&strips)[kStrips], int round) const {
      for_each(round, [&](int v, int r) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i)
          sum(d, v, r, i) = strips[r / 2].unscaled(sum(d, v, r, i), r % 2, roots_[v][i]);
      });
    }

    RP_INLINE void store(Accumulators& d, int round, RangeFinder<Config>& range) const {
      for_each(round, [&](int v, int r) {
        if (column_of(v) >= args_.n || row_ + 8 * r >= args_.m) return;
        const Index row = out_row(row_ + 8 * r);
        const Index column = out_column(column_of(v));
        const auto core = lanes<kWidth>([&](int i) { return sum(d, v, r, i); });
        const auto result = Epilogue::apply(args_, row, column, columns_[v], cells_[v][r], core);
        store_vector(args_.out + row * args_.out_pitch + column, result);
        store_copy<Copy>(args_, row, column, result);
        range.add(result);
      });
    }

   private:
    static constexpr int kInBand = kBandWidth / kWidth;
    static constexpr int kVectors = Layout::kCount * kInBand;
    static constexpr int kInRound = kVectors / kRounds;

    template <class Visit>
    static RP_INLINE void for_each(int round, const Visit& visit) {
#pragma unroll
      for (int v = round * kInRound; v < (round + 1) * kInRound; ++v) {
#pragma unroll
        for (int r = 0; r < 2 * kStrips; ++r) visit(v, r);
      }
    }
    static RP_INLINE Sum& sum(Accumulators& d, int v, int r, int i) {
      return d[r / 2][Layout::slot(v / kInBand, r % 2, v % kInBand + i)];
    }
    RP_INLINE Index column_of(int v) const {
      return column_ + v / kInBand * 4 * kBandWidth + v % kInBand;
    }
    RP_INLINE Index out_row(Index row) const { return kIsConv ? row : batch_ * args_.m + row; }
    RP_INLINE Index out_column(Index column) const {
      return kIsConv ? batch_ * args_.n + column : column;
    }

    const Args& args_;
    Index batch_, row_, column_;
    Vector<float, kWidth> roots_[kVectors];
    typename Epilogue::Columns columns_[kVectors];
    typename Epilogue::Cells cells_[kVectors][2 * kStrips];
  };

  static RP_INLINE void run(const Args& args) {
    constexpr bool kLoadsOperandsAhead = kStrips * kBlockN <= 32;
    extern __shared__ __align__(128) char memory[];
    Stage* stages = reinterpret_cast<Stage*>(memory);
    const Tile tile(args);
    const Loader loader(args, tile);
    const int warp = threadIdx.x / 32;
    const int warp_row = warp % kWarpsM * 16 * kStrips;
    const int part = kWarpsK == 1 ? 0 : warp / kWarpsM;
    const int steps = (args.k + kWarpsK * kBlockK - 1) / (kWarpsK * kBlockK);

    if (!kWeightsAreConstant) wait_for_inputs();
#pragma unroll 1
    for (int step = 0; step < kStages - 1 && step < steps; ++step)
      loader.load_b(stages[step], step);
    wait_for_inputs();
    let_next_kernel_start();
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) {
      if (step < steps) loader.load_a(stages[step], step);
      cp_async_commit();
    }
    Results results(args, tile, warp_row);
    if constexpr (kLoadsOperandsAhead) results.load_operands(0);

    Accumulators d = {}, totals = {};
    Strip strips[kStrips];
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      cp_async_wait<kStages - 2>();
      __syncthreads();
      if (const int next = step + kStages - 1; next < steps) {
        loader.load_b(stages[next % kStages], next);
        loader.load_a(stages[next % kStages], next);
      }
      cp_async_commit();
      const KTile& own = stages[step % kStages][part];
      const char* a = own.a + warp_row * kSwizzleBytes;
      const Index k = (Index(step) * kWarpsK + part) * kBlockK;
      if (kWarpsK > 1 && k >= args.k) continue;
      if constexpr (kSplits) {
        mma_k_tile(d, strips, a, own.b, step, args.k_scales + tile.batch * args.b_length + k);
      } else if constexpr (sizeof(Element) == 1) {
        quantised_k_tile(d, a, own.b, args, tile.column, k);
      } else {
        fma_k_tile(d, a, own.b, args.k - k);
        if (kPromotesFma && step % 8 == 7) promote(d, totals);
      }
    }

    if constexpr (kPromotesFma) promote(totals, d);
    RangeFinder<Config> range;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if constexpr (!kLoadsOperandsAhead) results.load_operands(round);
      if constexpr (kSplits) results.unscale(d, strips, round);
      if constexpr (kWarpsK > 1) add_up(d, memory);
      if (part == 0) results.store(d, round, range);
    }
    range.publish(args);
  }
};

}  // namespace reprise
