// The GEMM for a large M, where throughput is everything. tile.cuh has the layout.
//
// It is persistent and warp-specialised: one block stays on each SM and works through its share of
// the tiles. One thread of warpgroup 0 is the producer, and warpgroups 1 and 2 are the consumers.
// Either they cooperate, each with half of a tile's rows, or in ping-pong each takes whole tiles in
// turn, so that one's epilogue hides behind the other's MMAs.
//
// With TMA multicast, two blocks take tiles above each other, and each loads half of B for both.
//
// With a split-K of 2, two blocks take one tile and no other, each half of its K. A GEMM with few
// tiles then needs no smaller ones, which would load more than an SM can take in. The first block
// finishes each thread's upper rows and the second its lower ones.
//
// With kPacked, all of warpgroup 0 produces, and expands B from its codes.
#include "ops/primitives/gemm/device/mainloop.cuh"
#include "ops/primitives/gemm/device/packed_b.cuh"

namespace reprise {

template <class Config>
struct PersistentGemm {
  using Args = Config::Args;  // GemmTile's
  using Index = Config::Index;
  using Epilogue = Config::Epilogue;
  static constexpr int kBlockM = Config::kBlockM;
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kKTiles = Config::kKTiles;
  static constexpr int kSplitK = Config::kSplitK;
  static constexpr int kStages = Config::kStages;
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr bool kPingPong = Config::kPingPong;
  static constexpr bool kMulticast = Config::kMulticast;
  static constexpr bool kPacked = Config::kPacked;
  static constexpr bool kGated = Config::kGated;
  static constexpr bool kWeightsAreConstant = Config::kWeightsAreConstant;
  static constexpr bool kWeightsAreLarge = Config::kWeightsAreLarge;  // they outgrow the L2 cache
  static constexpr int kThreads = 3 * kWarpgroupThreads;
  static constexpr int kMinBlocks = 1;

  using Tile = GemmTile<Config>;
  using Accumulators = Tile::Accumulators;
  using Sums = Vector<typename Tile::Sum, 4>;
  static constexpr int kWidth = Tile::kWidth;

  static constexpr int kConsumersOnTile = kPingPong ? 1 : 2;
  static constexpr int kStrips = kBlockM / kConsumersOnTile / 64;
  static constexpr int kSharers = kMulticast ? 2 : 1;  // of B
  static constexpr int kCluster = kSharers * kSplitK;
  static constexpr int kOwnKTiles = kKTiles / kSplitK;
  static constexpr int kOwnRows = 2 * kStrips / kSplitK;  // of a thread
  static_assert(kSplitK == 1 || (kCluster == 2 && kStrips == 1 && !kPingPong && kKTiles % 2 == 0));

  using Loop = Mainloop<Config, kStrips, kOwnKTiles>;
  static constexpr int kConsumerRegisters = kPacked ? 224 : Loop::kRegisters > 200 ? 240 : 232;

  struct Shared {
    struct Stage {
      char a[Tile::kTileABytes];
      char b[Tile::kTileBBytes];
    } stages[kStages];
    Sums inbox[kSplitK > 1 ? kBlockN / 16 * 2 * kWarpgroupThreads : 1];
    uint64_t full[kStages], empty[kStages], delivered;
  };
  static_assert(sizeof(Shared) <= kSharedBytes);

  /// A stage, and the phase that its barriers are in.
  struct PipelineState {
    Shared& shared;
    uint32_t stage = 0, parity = 0;

    RP_INLINE Barrier full() const { return {shared_address(&shared.full[stage])}; }
    RP_INLINE Barrier empty() const { return {shared_address(&shared.empty[stage])}; }
    RP_INLINE uint32_t tile_a() const { return shared_address(shared.stages[stage].a); }
    RP_INLINE uint32_t tile_b() const { return shared_address(shared.stages[stage].b); }
    RP_INLINE void advance() {
      if (++stage == kStages) stage = 0, parity ^= 1;
    }
    RP_INLINE void skip_tile() {
      stage += kKTiles;
      parity ^= stage / kStages & 1;
      stage %= kStages;
    }
  };

  /// This block's tiles. They are numbered along rows, so that those in flight share rows of A. If
  /// weights that outgrow the L2 cache would then be read twice, they are numbered down the
  /// columns.
  struct TileScheduler {
    static constexpr uint32_t kAcross = (Args::n + Tile::kOutN - 1) / Tile::kOutN;
    uint32_t down, count;
    bool by_columns;

    RP_INLINE explicit TileScheduler(const Args& args)
        : down((args.m + kSharers * kBlockM - 1) / (kSharers * kBlockM)),
          count(down * kAcross),
          by_columns(kWeightsAreLarge && args.m < args.n && count > gridDim.x / kCluster) {}
    RP_INLINE uint32_t number(int turn) const {
      return blockIdx.x / kCluster + turn * (gridDim.x / kCluster);
    }
    RP_INLINE bool has(int turn) const { return number(turn) < count; }
    RP_INLINE int row(int turn) const {
      const uint32_t place = by_columns ? number(turn) % down : number(turn) / kAcross;
      return (place * kSharers + blockIdx.x % kSharers) * kBlockM;
    }
    RP_INLINE int column(int turn) const {
      return (by_columns ? number(turn) / down : number(turn) % kAcross) * Tile::kOutN;
    }
  };

  static RP_INLINE void produce(const Args& args, const TensorMap& a, const TensorMap& b,
                                Shared& shared) {
    const TileScheduler tiles(args);
    const int first_k_tile = blockIdx.x % kSplitK * kOwnKTiles;
    const auto load_weights = [&](const PipelineState& at, int k_tile, int column) {
      at.full().expect(Tile::kLoadedABytes + Tile::kTileBBytes);
      if constexpr (kMulticast) {
        const int half = blockIdx.x % 2;
        const uint32_t to = at.tile_b() + half * Tile::kTileBBytes / 2;
        if constexpr (kGated) {
          tma_multicast(to, b, at.full(), Tile::k_of(k_tile), 0, column / kWidth, 0,
                        half * kWidth / 4);
        } else {
          tma_multicast(to, b, at.full(), Tile::k_of(k_tile), 0, column / kWidth,
                        half * kWidth / 4);
        }
      } else {
        Tile::load_b(at.tile_b(), b, at.full(), k_tile, column);
      }
    };
    // Only the first K tile's weights go ahead. This kernel needs a whole multiprocessor, so it
    // seldom has to wait, and more of them would only hold up the first tile of A.
    prefetch(a);
    if (kWeightsAreConstant) load_weights({shared}, first_k_tile, tiles.column(0));
    wait_for_inputs();

    PipelineState at{shared};
    for (int turn = 0; tiles.has(turn); ++turn) {
      const int column = tiles.column(turn);
      const typename Tile::LoadA load_a(args, tiles.row(turn), column);
#pragma unroll 1
      for (int k_tile = first_k_tile; k_tile < first_k_tile + kOwnKTiles; ++k_tile, at.advance()) {
        at.empty().wait(at.parity ^ 1);
        if (!kWeightsAreConstant || turn > 0 || k_tile > first_k_tile)
          load_weights(at, k_tile, column);
        load_a(at.tile_a(), a, at.full(), k_tile);
      }
    }
    // A block must outlive its partner's last arrivals at its barriers.
    for (int stage = 0; kMulticast && stage < kStages; ++stage, at.advance())
      at.empty().wait(at.parity ^ 1);
  }

  /// Its chunks lie behind Shared.
  static RP_INLINE void produce_packed(const Args& args, const TensorMap& a, Shared& shared)
    requires kPacked
  {
    using B = PackedB<Config>;
    constexpr int kChunks = (kOwnKTiles + B::kChunkTiles - 1) / B::kChunkTiles;  // of a tile
    static_assert(sizeof(Shared) + sizeof(B) <= kSharedBytes && !kMulticast &&
                  (kSplitK == 1 || kOwnKTiles % B::kChunkTiles == 0));
    B& b = *reinterpret_cast<B*>(&shared + 1);
    const TileScheduler tiles(args);
    const int first_k_tile = blockIdx.x % kSplitK * kOwnKTiles;
    const auto fetch = [&](uint32_t item) {
      if (const int turn = item / kChunks; tiles.has(turn)) {
        b.fetch(args, item % B::kStages, first_k_tile + item % kChunks * B::kChunkTiles,
                tiles.column(turn));
      }
      cp_async_commit();
    };
    prefetch(a);
    if (!kWeightsAreConstant) wait_for_inputs();
#pragma unroll 1
    for (int item = 0; item < B::kStages; ++item) fetch(item);
    wait_for_inputs();

    PipelineState at{shared};
    for (uint32_t item = 0; tiles.has(item / kChunks); ++item) {
      const typename Tile::LoadA load_a(args, tiles.row(item / kChunks), 0);
      const int first = item % kChunks * B::kChunkTiles;
      cp_async_wait<B::kStages - 1>();
#pragma unroll 1
      for (int own = 0; own < min(B::kChunkTiles, kOwnKTiles - first); ++own, at.advance()) {
        at.empty().wait(at.parity ^ 1);
        if (threadIdx.x == 0) {
          at.full().expect(Tile::kLoadedABytes);
          load_a(at.tile_a(), a, at.full(), first_k_tile + first + own);
        }
        b.expand(item % B::kStages, own, shared.stages[at.stage].b);
        __syncwarp();
        if (threadIdx.x % 32 == 0) at.full().arrive();
      }
      fetch(item + B::kStages);
    }
  }

  /// The epilogue's operands for one band of a thread's rows.
  struct BandOperands {
    typename Epilogue::Columns columns;
    typename Epilogue::Cells cells[kOwnRows];
  };

  /// How many bands' operands are loaded, or on their way, when `done` bands have been stored: as
  /// many as the registers that the accumulators leave can hold.
  static constexpr int bands_loaded(int done, int busy_registers = Loop::kEpilogueRegisters) {
    const int spare_registers = 196 - busy_registers + done * kStrips * 2 * kWidth;
    const int bands =
        done + spare_registers * (spare_registers > 0) / int(sizeof(BandOperands) / 4 + 1);
    return bands < Tile::kOutBands ? bands : Tile::kOutBands;
  }

  static RP_INLINE void release(Barrier empty) {
    const int lane = threadIdx.x % 32;
    if (lane < kSharers) kMulticast ? empty.arrive_in_block(lane) : empty.arrive();
  }

  /// Trades sums with the other block, and leaves this block's whole ones in the upper row.
  static RP_INLINE void add_halves(Accumulators& d, Shared& shared) {
    constexpr int kVectors = kBlockN / 16;
    const bool is_second = blockIdx.x % 2;
    const Barrier delivered{shared_address(&shared.delivered)};
    const auto inbox = [&](int v) {
      return &shared.inbox[(2 * v - 1) * kWarpgroupThreads + threadIdx.x];
    };
    const auto sum = [&](int v, int i, bool lower) {
      return chosen(lower, d[8 * v + i / 2 * 4 + i % 2 + 2], d[8 * v + i / 2 * 4 + i % 2]);
    };
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      st_async(shared_address(inbox(v)), delivered, !is_second,
               lanes<4>([&](int i) { return sum(v, i, !is_second); }));
    }
    delivered.wait();
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const Sums more = *inbox(v);
#pragma unroll
      for (int i = 0; i < 4; ++i) d[8 * v + i / 2 * 4 + i % 2] = sum(v, i, is_second) + more[i];
    }
  }

  static RP_INLINE void consume(const Args& args, Shared& shared, int group) {
    const TileScheduler tiles(args);
    const int group_row = kPingPong ? 0 : group * kStrips * 64;
    PipelineState at{shared};
    if (kPingPong && group == 1) at.skip_tile();
    wait_for_inputs();
    let_next_kernel_start();

    RangeFinder<Config> range;
    for (int turn = kPingPong ? group : 0; tiles.has(turn); turn += kPingPong ? 2 : 1) {
      const int tile_row = tiles.row(turn);
      const int first_place = group_row + Tile::row_in_group() + blockIdx.x % kSplitK * 8;
      const Index first_column = tiles.column(turn) + Tile::Layout::column();
      const auto row_of = [&](int r) {
        return Tile::row_at(args, tile_row, first_place + r / 2 * 64 + r % 2 * 8);
      };
      BandOperands operands[Tile::kOutBands];
      const auto load_bands = [&](int begin, int end) {
#pragma unroll
        for (int band = 0; band < Tile::kOutBands; ++band) {
          if (band < begin || band >= end) continue;
          // Clamped rather than skipped: a load that may not happen would stay live through the
          // loop.
          const Index wanted = first_column + band * 4 * kWidth;
          const Index column = Tile::has_column(args, wanted) ? wanted : 0;
          operands[band].columns = Epilogue::load_columns(args, column);
#pragma unroll
          for (int r = 0; r < kOwnRows; ++r)
            operands[band].cells[r] =
                Epilogue::load_cells(args, min(row_of(r), args.m - 1), column);
        }
      };
      constexpr int kEarlyBands = bands_loaded(0, Loop::kRegisters);
      load_bands(0, kEarlyBands);

      Accumulators d[kStrips];
      Loop mainloop(args, tiles.column(turn), blockIdx.x % kSplitK * kOwnKTiles);
      if (kPingPong && turn > 0) wait_for_turn(group);
      Barrier previous;
#pragma unroll 1
      for (int k_tile = 0; k_tile < kOwnKTiles; ++k_tile, at.advance()) {
        at.full().wait(at.parity);
        if (kPacked) fence_for_async_reads();  // here, since the producer has no time to spare
        mainloop.add(d, at.tile_a() + group_row * Tile::kRowBytes, at.tile_b(), k_tile);
        wgmma_wait<1>();
        if (k_tile > 0) release(previous);
        previous = at.empty();
      }
      if (kPingPong && tiles.has(turn + 1)) give_turn(1 - group);
      if (kPingPong) at.skip_tile();
      mainloop.finish(d);
      release(previous);
      mainloop.unscale(d);
      if constexpr (kSplitK > 1) add_halves(d[0], shared);

#pragma unroll
      for (int band = 0; band < Tile::kOutBands; ++band) {
        const int loaded = band == 0 ? kEarlyBands : max(bands_loaded(band - 1), band);
        load_bands(loaded, max(bands_loaded(band), band + 1));
        const Index column = first_column + band * 4 * kWidth;
        if (!Tile::has_column(args, column)) continue;
#pragma unroll
        for (int r = 0; r < kOwnRows; ++r) {
          // The compiler cannot move a check under the test below, and would spill.
          if constexpr (Epilogue::kChecksRange) {
            if (row_of(r) >= args.m) continue;
          }
          const auto core = core_of<kGated>([&](int part) {
            return Tile::Layout::vector(d[r / 2], band + part * Tile::kOutBands, r % 2);
          });
          const auto result = Epilogue::apply(args, row_of(r), column, operands[band].columns,
                                              operands[band].cells[r], core);
          Tile::store(args, row_of(r), column, result, range);
        }
      }
    }
    range.publish(args);
  }

  static RP_INLINE void run(const Args& args, const TensorMap& a, const TensorMap& b) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x < kStages) {
      const PipelineState at{shared, threadIdx.x};
      at.full().init(kPacked ? 1 + kWarpgroupThreads / 32 : 1);
      at.empty().init(kSharers * kConsumersOnTile * kWarpgroupThreads / 32);
    }
    if (kSplitK > 1 && threadIdx.x == kStages) {
      const Barrier delivered{shared_address(&shared.delivered)};
      delivered.init(1);
      delivered.expect(sizeof(shared.inbox));
    }
    if (kCluster > 1) cluster_arrive();
    __syncthreads();
    if (kCluster > 1) cluster_wait();

    const int group = warpgroup();
    if (group == 0) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(504 - 2 * kConsumerRegisters));
      if constexpr (kPacked) {
        produce_packed(args, a, shared);
      } else if (threadIdx.x == 0) {
        produce(args, a, b, shared);
      }
      __syncwarp();
      if (threadIdx.x < 32) prefetch_next_weights(args);
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kConsumerRegisters));
      consume(args, shared, group - 1);
    }
  }
};

}  // namespace reprise
