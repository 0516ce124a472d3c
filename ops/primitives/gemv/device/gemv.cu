// GEMV: up to eight rows times weights, which is bound by reading the weights once.
// chunk.cuh has the layout of a chunk.
//
// A *tile* is 16 weight rows: 16 columns of the result or, with kGated, 8 and their partners. In
// each round a team of kSplitK warps takes one tile, and its warps share out the chunks. Each warp
// streams its chunks through pipeline stages of its own, so it waits for no other warp while it
// does.
//
// The stages are filled before the wait for the input. After it, every block puts the whole input
// in shared memory, normalised if a norm is fused.
//
// With kIsLarge the aim is that the memory never idles between two kernels, and three things serve
// it. The next kernel starts only as this one's last fetches go out, so that its first ones fill
// the gap. Few fetches are in flight at once, because the input and the results queue behind them.
// And a warp's last stages are fetched after the input, to arrive while that is being staged.
#include "ops/device/nvidia.cuh"
#include "ops/primitives/gemv/device/fragments.cuh"
#include "ops/primitives/norm/device/norm.h"

namespace reprise {

template <class Config>
struct Gemv {
  using Args = Config::Args;  // m, n, weights, scales, zeros, epsilon, out
  using Index = Config::Index;
  using Prologue = Config::Prologue;  // reads the input
  using Affine = Config::Affine;      // follows the norm
  using Epilogue = Config::Epilogue;
  static constexpr int kK = Config::kK;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kSplitK = Config::kSplitK;
  static constexpr int kStages = Config::kStages;
  static constexpr int kMostItems = Config::kMostItems;  // chunks that one warp takes
  static constexpr int kHeld = Config::kHeld;  // vectors of the input in a thread's registers, or 0
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr bool kIsLarge = Config::kIsLarge;
  static constexpr bool kWeightsAreConstant = Config::kWeightsAreConstant;
  static constexpr bool kGated = Config::kGated;
  static constexpr bool kNormalises = Config::kNormalises;
  static constexpr bool kCentred = Config::kCentred;
  static constexpr int kMinBlocks = 2;

  using Chunks = GemvChunks<Config>;
  using Chunk = Chunks::Chunk;
  using Fragments = Chunks::Fragments;
  using Element = Chunks::Element;
  static constexpr int kBlockM = Chunks::kBlockM;

  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kTeams = kWarps / kSplitK;
  static constexpr int kChunks = Chunk::kInRow;
  static constexpr int kTurns = (kChunks + kSplitK - 1) / kSplitK;  // of a warp, in one round
  static constexpr int kTileN = kGated ? 8 : 16;
  static constexpr int kTiles = (Args::n + kTileN - 1) / kTileN;
  static constexpr int kPitch =
      kChunks * Chunks::kChunkK + Chunks::kPieceK;  // the rest keeps rows on other banks
  static constexpr int kRowPairs = (kBlockM + 1) / 2;

  static constexpr bool kFitsStages = kMostItems <= kStages;
  static constexpr int kEarlyStages = !kIsLarge || kFitsStages || kStages < 4 ? kStages
                                      : kStages == 4                          ? 3
                                                                              : kStages - 2;
  static constexpr int kEarlyInFlight = kIsLarge ? 2 : kStages;
  static constexpr int kInFlight = kIsLarge ? 4 : kStages;

  using Sums = Vector<float, 4>;

  struct Shared {
    Chunk stages[kWarps][kStages];
    Element x[kBlockM][kPitch];
    // Two sets, so that a round needs one barrier.
    Sums partial[2][kSplitK > 1 ? kWarps : 1][8][kRowPairs];
  };
  static_assert(sizeof(Shared) <= kSharedBytes);

  /// One warp's share of the work.
  struct Warp {
    const Args& args;
    int lane, number, team, part;

    RP_INLINE explicit Warp(const Args& args)
        : args(args),
          lane(threadIdx.x % 32),
          number(__shfl_sync(~0U, threadIdx.x / 32, 0)),
          team(number / kSplitK),
          part(number % kSplitK) {}

    /// Neighbouring tiles go to different blocks, so that all blocks read the start of the weights
    /// first.
    RP_INLINE int tile(int round) const { return (round * kTeams + team) * gridDim.x + blockIdx.x; }
    RP_INLINE int chunk(int turn) const { return turn * kSplitK + part; }
    RP_INLINE bool has_work(int round, int turn) const {
      return tile(round) < kTiles && (kChunks % kSplitK == 0 || chunk(turn) < kChunks);
    }
    RP_INLINE int64_t weight_row(int round, int row) const {
      const int column = tile(round) * kTileN + row % kTileN;
      return (args.n % kTileN == 0 ? column : min(column, int(args.n) - 1)) + row / kTileN * args.n;
    }

    /// Starts to fetch the warp's chunk number `item`, counted over all rounds.
    RP_INLINE void fetch(Chunk& to, uint32_t item) const {
      const int round = item / kTurns;
      const int turn = item % kTurns;
      if (has_work(round, turn))
        to.fetch(args, chunk(turn), [&](int row) { return weight_row(round, row); });
      cp_async_commit();
    }
  };

  /// The elements of a tile that one lane finishes: sums[2 h + e] is its column h and its row e.
  class Results {
   public:
    RP_INLINE void load_operands(const Warp& warp, int round) {
      if (warp.part != 0) return;
      column_ = warp.tile(round) * kTileN + warp.lane / 4;
      for_each(warp.args, [&](int h, int e, Index row, Index column) {
        column = min(column, warp.args.n - 1);
        columns_[h] = Epilogue::load_columns(warp.args, column);
        cells_[h][e] = Epilogue::load_cells(warp.args, min(row, warp.args.m - 1), column);
      });
    }

    RP_INLINE void store(const Args& args, const float (&sums)[4]) const {
      for_each(args, [&](int h, int e, Index row, Index column) {
        if (threadIdx.x % 4 >= kRowPairs || row >= args.m || column >= args.n) return;
        const auto core = core_of<kGated>(
            [&](int partner) { return Vector<float, 1>{sums[2 * (h + partner) + e]}; });
        store_vector(args.out + row * args.n + column,
                     Epilogue::apply(args, row, column, columns_[h], cells_[h][e], core));
      });
    }

   private:
    template <class Visit>
    RP_INLINE void for_each(const Args& args, const Visit& visit) const {
#pragma unroll
      for (int h = 0; h < kTileN / 8; ++h) {
#pragma unroll
        for (int e = 0; e < min(kBlockM, 2); ++e)
          visit(h, e, blockIdx.y * kBlockM + threadIdx.x % 4 * 2 + e, column_ + 8 * h);
      }
    }

    Index column_;
    typename Epilogue::Columns columns_[2];
    typename Epilogue::Cells cells_[2][2];
  };

  /// Puts the block's rows of the input in shared memory. `wait` precedes the reads, and
  /// `meanwhile` follows those of a row that fits in registers, or else the wait.
  template <class Wait, class Meanwhile>
  static RP_INLINE void stage_input(const Args& args, Shared& shared, const Wait& wait,
                                    const Meanwhile& meanwhile) {
    constexpr int kTeam = kThreads / kBlockM;
    Element* x = shared.x[threadIdx.x / kTeam];
    const Index row = min(Index(blockIdx.y * kBlockM + threadIdx.x / kTeam), args.m - 1);
    const int first = threadIdx.x % kTeam * 8;
    const auto store = [&](Index column, const Vector<float, 8>& values) {
      store_vector(x + column, Chunks::in_fragment_order(values));
    };
    for (int column = kK + first; column < kChunks * Chunks::kChunkK; column += 8 * kTeam)
      store(column, {});
    if constexpr (kNormalises) {
      constexpr NormLayout kLayout{kThreads, kTeam, kHeld, kCentred};
      normalise_row<Nvidia, kLayout, Prologue, Affine>(
          args, row, Index(kK), wait, meanwhile,
          [&](Index column, const auto&, const auto& values) { store(column, values); });
    } else if constexpr (kHeld > 0) {
      wait();
      typename Prologue::Columns columns[kHeld + 1];
      typename Prologue::Cells cells[kHeld + 1];
#pragma unroll
      for (int v = 0; v < kHeld; ++v) {
        const Index column = min(first + v * 8 * kTeam, kK - 8);
        columns[v] = Prologue::load_columns(args, column);
        cells[v] = Prologue::load_cells(args, row, column);
      }
      meanwhile();
#pragma unroll
      for (int v = 0; v < kHeld; ++v) {
        const Index column = first + v * 8 * kTeam;
        if (column < kK) store(column, Prologue::apply(args, row, column, columns[v], cells[v], 0));
      }
    } else {
      wait();
      meanwhile();
#pragma unroll 8
      for (int column = first; column < kK; column += 8 * kTeam)
        store(column, evaluate<Prologue>(args, row, Index(column)));
    }
    __syncthreads();
  }

  /// Leaves the team's sums with its first warp.
  static RP_INLINE void add_up(const Warp& warp, Shared& shared, int round, float (&sums)[4]) {
    if constexpr (kSplitK > 1) {
      const auto partial = [&](int part) -> Sums& {
        return shared.partial[round % 2][warp.team * kSplitK + part][warp.lane / 4][warp.lane % 4];
      };
      const bool has_rows = warp.lane % 4 < kRowPairs;
      if (has_rows) partial(warp.part) = {sums[0], sums[1], sums[2], sums[3]};
      __syncthreads();
      if (warp.part != 0 || !has_rows) return;
#pragma unroll
      for (int part = 1; part < kSplitK; ++part) {
        const Sums more = partial(part);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[i] += more[i];
      }
    }
  }

  static RP_INLINE void run(const Args& args) {
    extern __shared__ __align__(128) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Warp warp(args);
    Chunk* stages = shared.stages[warp.number];
    if (!kWeightsAreConstant) wait_for_inputs();
#pragma unroll
    for (int item = 0; item < kEarlyStages; ++item) {
      if (item >= kEarlyInFlight) cp_async_wait<kEarlyInFlight - 1>();
      warp.fetch(stages[item], item);
    }
    if (kIsLarge && kFitsStages) let_next_kernel_start();

    const int rounds = (kTiles - 1 - blockIdx.x) / (kTeams * gridDim.x) + 1;
    const int refills = rounds * kTurns - kStages;
    Results results;
    const auto wait = [&] {
      wait_for_inputs();
      if (!kIsLarge || refills < 2) let_next_kernel_start();
      results.load_operands(warp, 0);
    };
    // The barrier and the rolled loop keep the compiler from moving these among the input's loads.
    const auto fill_stages = [&] {
      if constexpr (kEarlyStages < kStages) {
        __syncthreads();
#pragma unroll 1
        for (int item = kEarlyStages; item < kStages; ++item) warp.fetch(stages[item], item);
      }
    };
    stage_input(args, shared, wait, fill_stages);

    for (int round = 0, item = 0, stage = 0; round < rounds; ++round) {
      if (round > 0) results.load_operands(warp, round);
      float sums[4] = {};
#pragma unroll 4
      for (int turn = 0; turn < kTurns; ++turn, ++item) {
        cp_async_wait<kStages - 1>();
        const Fragments fragments(stages[stage]);
        if (kInFlight < kStages && item < refills) cp_async_wait<kInFlight - 1>();
        __syncwarp();
        warp.fetch(stages[stage], item + kStages);
        if (kIsLarge && item + 2 == refills) let_next_kernel_start();

        stage = stage + 1 == kStages ? 0 : stage + 1;
        if (warp.has_work(round, turn))
          fragments.template multiply<kPitch>(shared.x[0] + warp.chunk(turn) * Chunks::kChunkK,
                                              sums);
      }
      add_up(warp, shared, round, sums);
      if (warp.part == 0) results.store(args, sums);
    }
  }
};

}  // namespace reprise
