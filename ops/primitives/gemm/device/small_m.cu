// The GEMM for a small M, where latency is everything. tile.cuh has the layout.
//
// A block makes one tile of 64 rows. With PDL it starts while its predecessor still runs, and loads
// as much of its weights as shared memory holds before it waits for its input. One thread of the
// last warp is the producer, with more pipeline stages for B than for A. The consumer is one
// warpgroup. Split float32 may have two, which take the K tiles in turn and each finish half of the
// rows.
//
// Split-K: the blocks of a cluster share out the K of one tile. Each then sends every vector of its
// sums to the block that owns that vector, which adds them up and runs the epilogue.
#include "ops/primitives/gemm/device/mainloop.cuh"

namespace reprise {

template <class Config>
struct SmallMGemm {
  using Args = Config::Args;  // GemmTile's
  using Index = Config::Index;
  using Epilogue = Config::Epilogue;
  static constexpr int kBlockM = Config::kBlockM;
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr int kKTiles = Config::kKTiles;
  static constexpr int kSplitK = Config::kSplitK;
  static constexpr int kConsumers = Config::kConsumers;
  static constexpr int kStagesA = Config::kStagesA;
  static constexpr int kStagesB = Config::kStagesB;
  static constexpr int kSharedBytes = Config::kSharedBytes;
  static constexpr bool kWeightsAreConstant = Config::kWeightsAreConstant;
  static constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;
  static constexpr int kThreads = kConsumerThreads + 32;

  using Tile = GemmTile<Config>;
  using Accumulators = Tile::Accumulators;
  static constexpr int kWidth = Tile::kWidth;

  static constexpr int kOwnKTiles = (kKTiles + kSplitK - 1) / kSplitK;
  static constexpr int kRows = 2 / kConsumers;                   // that a thread finishes
  static constexpr int kVectors = kRows * Tile::Layout::kCount;  // for each thread
  static constexpr int kOwnedVectors = (kVectors + kSplitK - 1) / kSplitK;
  using Loop = Mainloop<Config, 1, (kOwnKTiles + kConsumers - 1) / kConsumers, kConsumers>;
  using Sums = Vector<typename Tile::Sum, kWidth>;
  static_assert(kBlockM == 64 && kStagesA <= kStagesB && sizeof(Sums) == 16);

  struct Shared {
    char a[kStagesA][Tile::kTileABytes];
    char b[kStagesB][Tile::kTileBBytes];
    Sums inbox[kSplitK > 1 ? kOwnedVectors * kSplitK * kConsumerThreads : 1];
    // Each K tile has barriers of its own, so that none is used twice.
    uint64_t full[kOwnKTiles], consumed[kOwnKTiles], delivered;
  };
  static_assert(sizeof(Shared) <= kSharedBytes);

  struct Block {
    Shared& shared;
    int part, first_k_tile, k_tiles, row, column;

    RP_INLINE Barrier full(int k_tile) const {
      return Barrier{shared_address(shared.full)}[k_tile];
    }
    RP_INLINE Barrier consumed(int k_tile) const {
      return Barrier{shared_address(shared.consumed)}[k_tile];
    }
    RP_INLINE Barrier delivered() const { return {shared_address(&shared.delivered)}; }
    RP_INLINE uint32_t tile_a(int stage) const { return shared_address(shared.a[stage]); }
    RP_INLINE uint32_t tile_b(int stage) const { return shared_address(shared.b[stage]); }
  };

  static RP_INLINE void produce(const Args& args, const TensorMap& a, const TensorMap& b,
                                const Block& block) {
    const auto load_weights = [&](int k_tile) {
      block.full(k_tile).expect(Tile::kLoadedABytes + Tile::kTileBBytes);
      Tile::load_b(block.tile_b(k_tile % kStagesB), b, block.full(k_tile),
                   block.first_k_tile + k_tile, block.column);
    };
    const typename Tile::LoadA load_a(args, block.row, block.column);
    prefetch(a);
    if (!kWeightsAreConstant) wait_for_inputs();
    for (int k_tile = 0; k_tile < kStagesB && k_tile < block.k_tiles; ++k_tile)
      load_weights(k_tile);
    wait_for_inputs();
#pragma unroll
    for (int k_tile = 0; k_tile < kOwnKTiles; ++k_tile) {
      if (k_tile >= block.k_tiles) break;
      const int freed = k_tile - kStagesA;
      if (freed >= 0) block.consumed(freed).wait();
      if (freed >= 0 && freed + kStagesB < block.k_tiles) load_weights(freed + kStagesB);
      load_a(block.tile_a(k_tile % kStagesA), a, block.full(k_tile), block.first_k_tile + k_tile);
    }
  }

  /// The two consumers trade sums through the stages, and leave whole ones in the upper row.
  static RP_INLINE void add_halves(Accumulators& d, Shared& shared, int consumer) {
    Sums* trade = reinterpret_cast<Sums*>(&shared);
    const auto of_row = [&](int band, bool is_lower) {
      const Sums upper = Tile::Layout::vector(d, band, 0);
      const Sums lower = Tile::Layout::vector(d, band, 1);
      return lanes<kWidth>([&](int i) { return chosen(is_lower, lower[i], upper[i]); });
    };
    const auto sync_consumers = [] { asm volatile("bar.sync 1, 256;" ::: "memory"); };
    sync_consumers();
#pragma unroll
    for (int band = 0; band < kVectors; ++band)
      trade[band * kConsumerThreads + (threadIdx.x ^ kWarpgroupThreads)] = of_row(band, !consumer);
    sync_consumers();
#pragma unroll
    for (int band = 0; band < kVectors; ++band) {
      const Sums own = of_row(band, consumer);
      const Sums more = trade[band * kConsumerThreads + threadIdx.x];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) d[Tile::Layout::slot(band, 0, i)] = own[i] + more[i];
    }
  }

  static RP_INLINE void consume(const Args& args, const Block& block, int consumer) {
    // Vector v is band v / kRows of one of the rows, and belongs to the block v % kSplitK.
    const auto for_each_owned = [&](const auto& visit) {
#pragma unroll
      for (int slot = 0; slot < kOwnedVectors; ++slot) {
        const int v = slot * kSplitK + block.part;
        const Index row =
            Tile::row_at(args, block.row, Tile::row_in_group() + (v % kRows + consumer) * 8);
        const Index column = block.column + v / kRows * 4 * kWidth + Tile::Layout::column();
        if ((kVectors % kSplitK == 0 || v < kVectors) && Tile::has_column(args, column))
          visit(slot, row, column);
      }
    };
    typename Epilogue::Columns columns[kOwnedVectors];
    typename Epilogue::Cells cells[kOwnedVectors];
    const auto load_columns = [&] {
      for_each_owned([&](int slot, Index, Index column) {
        columns[slot] = Epilogue::load_columns(args, column);
      });
    };
    const auto load_cells = [&] {
      for_each_owned([&](int slot, Index row, Index column) {
        cells[slot] = Epilogue::load_cells(args, min(row, args.m - 1), column);
      });
    };
    constexpr bool kLoadsAhead =
        Loop::kRegisters + (sizeof columns + sizeof cells) / 4 <= (kConsumers > 1 ? 168 : 255);
    Loop mainloop(args, block.column, block.first_k_tile + consumer);
    if (!Epilogue::kColumnsAreConstant) wait_for_inputs();
    if constexpr (kLoadsAhead) load_columns();
    wait_for_inputs();
    let_next_kernel_start();
    if constexpr (kLoadsAhead) load_cells();

    Accumulators d[1];
#pragma unroll 1
    for (int k_tile = consumer, stage_a = consumer, stage_b = consumer; k_tile < block.k_tiles;
         k_tile += kConsumers) {
      block.full(k_tile).wait();
      mainloop.add(d, block.tile_a(stage_a), block.tile_b(stage_b), k_tile / kConsumers);
      if ((stage_a += kConsumers) >= kStagesA) stage_a -= kStagesA;
      if ((stage_b += kConsumers) >= kStagesB) stage_b -= kStagesB;
      if constexpr (kStagesA < kOwnKTiles) {
        wgmma_wait<1>();
        if (k_tile >= kConsumers && threadIdx.x % 32 == 0)
          block.consumed(k_tile - kConsumers).arrive();
      }
    }
    mainloop.finish(d);
    if constexpr (!kLoadsAhead) load_columns(), load_cells();
    mainloop.unscale(d);
    if constexpr (kConsumers > 1) add_halves(d[0], block.shared, consumer);

    const auto inbox = [&](int slot, int sender) {
      return &block.shared.inbox[(slot * kSplitK + sender) * kConsumerThreads + threadIdx.x];
    };
    if constexpr (kSplitK > 1) {
#pragma unroll
      for (int v = 0; v < kVectors; ++v) {
        st_async(shared_address(inbox(v / kSplitK, block.part)), block.delivered(), v % kSplitK,
                 Tile::Layout::vector(d[0], v / kRows, v % kRows));
      }
      block.delivered().wait();
    }
    RangeFinder<Config> range;
    for_each_owned([&](int slot, Index row, Index column) {
      if (Epilogue::kChecksRange && row >= args.m) return;  // its sums may be of stale memory
      Sums sums =
          kSplitK == 1 ? Tile::Layout::vector(d[0], slot / kRows, slot % kRows) : *inbox(slot, 0);
#pragma unroll
      for (int sender = 1; sender < kSplitK; ++sender) {
        const Sums more = *inbox(slot, sender);
        sums = lanes<kWidth>([&](int i) { return sums[i] + more[i]; });
      }
      const auto result = Epilogue::apply(args, row, column, columns[slot], cells[slot], sums);
      Tile::store(args, row, column, result, range);
    });
    range.publish(args);
  }

  static RP_INLINE void run(const Args& args, const TensorMap& a, const TensorMap& b) {
    extern __shared__ __align__(1024) char memory[];
    const int part = kSplitK == 1 ? 0 : blockIdx.x % kSplitK;
    const int first_k_tile = part * kOwnKTiles;
    const Block block{*reinterpret_cast<Shared*>(memory),
                      part,
                      first_k_tile,
                      kKTiles % kSplitK == 0 ? kOwnKTiles : min(kOwnKTiles, kKTiles - first_k_tile),
                      int(blockIdx.x / kSplitK * kBlockM),
                      int(blockIdx.y * kBlockN)};

    for (int k_tile = threadIdx.x; k_tile < kOwnKTiles; k_tile += blockDim.x) {
      block.full(k_tile).init(1);
      block.consumed(k_tile).init(kWarpgroupThreads / 32);
    }
    if (kSplitK > 1 && threadIdx.x == kConsumerThreads) {
      block.delivered().init(1);
      block.delivered().expect((kVectors - part + kSplitK - 1) / kSplitK * kSplitK *
                               kConsumerThreads * sizeof(Sums));
    }
    if (kSplitK > 1) cluster_arrive();
    __syncthreads();

    if (const int group = warpgroup(); group < kConsumers) {
      if (kSplitK > 1) cluster_wait();
      consume(args, block, kConsumers > 1 ? group : 0);
    } else {
      if (threadIdx.x == kConsumerThreads) produce(args, a, b, block);
      __syncwarp();
      prefetch_next_weights(args);
      if (kSplitK > 1) cluster_wait();
    }
  }
};

}  // namespace reprise
