// The GEMM for many rows, where throughput is everything. tile.cuh has the layout.
//
// One block stays on each multiprocessor and works through its share of the tiles. One thread of
// warpgroup 0 feeds a ring of slices, and warpgroups 1 and 2 multiply. Either they split each
// tile's rows, or (kTakesTurns) each takes whole tiles in turn, so that one's epilogue hides behind
// the other's products.
//
// With kPair, two blocks take tiles above each other, and each fetches half of B for both.
//
// With kSplit of 2, two blocks take one tile and no other, each half of its depth. A product with
// few tiles then needs no smaller ones, which would fetch more than a multiprocessor can take in.
// The first block finishes each thread's upper rows and the second its lower ones.
#include "ops/primitives/gemm/device/tile.cuh"

namespace reprise {

constexpr int kGroupsOnTile = kTakesTurns ? 1 : 2;
constexpr int kStrips = kTileRows / kGroupsOnTile / 64;
constexpr int kSharers = kPair ? 2 : 1;  // of B
constexpr int kCluster = kSharers * kSplit;
constexpr int kOwnSlices = kSlices / kSplit;
constexpr int kOwnRows = 2 * kStrips / kSplit;  // of a thread
static_assert(kSplit == 1 || (kCluster == 2 && kStrips == 1 && !kTakesTurns && kSlices % 2 == 0));

struct Shared {
  struct Stage {
    char a[kTileABytes];
    char b[kTileBBytes];
  } stages[kStages];
  Vector<float, 4> inbox[kSplit > 1 ? kTileColumns / 16 * 2 * kGroupThreads : 1];
  uint64_t full[kStages], empty[kStages], delivered;
};
static_assert(sizeof(Shared) <= kSharedBytes);

/// A place in the ring.
struct Cursor {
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
    stage += kSlices;
    parity ^= stage / kStages & 1;
    stage %= kStages;
  }
};

/// This block's tiles. They are numbered along rows, so that those in flight share rows of A. If
/// weights that outgrow the L2 cache would then be read twice, they are numbered down the columns.
struct Tiles {
  static constexpr uint32_t kAcross = (Args::columns + kResultColumns - 1) / kResultColumns;
  uint32_t down, count;
  bool by_columns;

  RP_INLINE explicit Tiles(const Args& args)
      : down((args.rows + kSharers * kTileRows - 1) / (kSharers * kTileRows)),
        count(down * kAcross),
        by_columns(kWeightsAreLarge && args.rows < args.columns && count > gridDim.x / kCluster) {}
  RP_INLINE uint32_t number(int turn) const {
    return blockIdx.x / kCluster + turn * (gridDim.x / kCluster);
  }
  RP_INLINE bool has(int turn) const { return number(turn) < count; }
  RP_INLINE int row(int turn) const {
    const uint32_t place = by_columns ? number(turn) % down : number(turn) / kAcross;
    return (place * kSharers + blockIdx.x % kSharers) * kTileRows;
  }
  RP_INLINE int column(int turn) const {
    return (by_columns ? number(turn) / down : number(turn) % kAcross) * kResultColumns;
  }
};

RP_INLINE void feed(const Args& args, const TensorMap& a, const TensorMap& b, Shared& shared) {
  const Tiles tiles(args);
  const int first_slice = blockIdx.x % kSplit * kOwnSlices;
  const auto fetch_weights = [&](const Cursor& at, int slice, int column) {
    at.full().expect(kTileABytes + kTileBBytes);
    if constexpr (kPair) {
      const int half = blockIdx.x % 2;
      const uint32_t to = at.tile_b() + half * kTileBBytes / 2;
      if constexpr (kPaired) {
        fetch_for_pair(to, b, at.full(), depth_of(slice), 0, column / kWidth, 0, half * kWidth / 4);
      } else {
        fetch_for_pair(to, b, at.full(), depth_of(slice), 0, column / kWidth, half * kWidth / 4);
      }
    } else {
      fetch_columns(at.tile_b(), b, at.full(), slice, column);
    }
  };
  // Only the first slice's weights go ahead. This kernel needs a whole multiprocessor, so it seldom
  // has to wait, and more of them would only hold up the first tile of A.
  prefetch(a);
  if (kWeightsAreConstant) fetch_weights({shared}, first_slice, tiles.column(0));
  wait_for_inputs();

  Cursor at{shared};
  for (int turn = 0; tiles.has(turn); ++turn) {
    const int column = tiles.column(turn);
    const RowFetcher fetch_rows(args, tiles.row(turn), column);
#pragma unroll 1
    for (int slice = first_slice; slice < first_slice + kOwnSlices; ++slice, at.advance()) {
      at.empty().wait(at.parity ^ 1);
      if (!kWeightsAreConstant || turn > 0 || slice > first_slice) fetch_weights(at, slice, column);
      fetch_rows(at.tile_a(), a, at.full(), slice);
    }
  }
  // A block must outlive its partner's last arrivals at its barriers.
  for (int stage = 0; kPair && stage < kStages; ++stage, at.advance())
    at.empty().wait(at.parity ^ 1);
}

/// The epilogue's operands for one band of a thread's rows.
struct BandOperands {
  Epilogue::Columns columns;
  Epilogue::Cells cells[kOwnRows];
};

/// How many bands' operands are loaded, or on their way, when `done` bands have been stored: as
/// many as the registers that the accumulators leave can hold.
constexpr int bands_loaded(int done) {
  const int spare_registers = 196 - kStrips * kTileColumns / 2 + done * kStrips * 2 * kWidth;
  const int bands = done + spare_registers / int(sizeof(BandOperands) / 4 + 1);
  return bands < kResultBands ? bands : kResultBands;
}

RP_INLINE void release(Barrier empty) {
  const int lane = threadIdx.x % 32;
  if (lane < kSharers) kPair ? empty.arrive_in_block(lane) : empty.arrive();
}

/// Trades sums with the other block, and leaves this block's whole ones in the upper row.
RP_INLINE void add_halves(Accumulators& d, Shared& shared) {
  constexpr int kVectors = kTileColumns / 16;
  const bool is_second = blockIdx.x % 2;
  const Barrier delivered{shared_address(&shared.delivered)};
  const auto inbox = [&](int v) {
    return &shared.inbox[(2 * v - 1) * kGroupThreads + threadIdx.x];
  };
  const auto sum = [&](int v, int i, bool lower) {
    return lower ? d[8 * v + i / 2 * 4 + i % 2 + 2] : d[8 * v + i / 2 * 4 + i % 2];
  };
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    send(shared_address(inbox(v)), delivered, !is_second,
         lanes<4>([&](int i) { return sum(v, i, !is_second); }));
  }
  delivered.wait();
#pragma unroll
  for (int v = 0; v < kVectors; ++v) {
    const Vector<float, 4> more = *inbox(v);
#pragma unroll
    for (int i = 0; i < 4; ++i) d[8 * v + i / 2 * 4 + i % 2] = sum(v, i, is_second) + more[i];
  }
}

RP_INLINE void multiply(const Args& args, Shared& shared, int group) {
  const Tiles tiles(args);
  const int group_row = kTakesTurns ? 0 : group * kStrips * 64;
  Cursor at{shared};
  if (kTakesTurns && group == 1) at.skip_tile();
  wait_for_inputs();
  let_next_kernel_start();

  for (int turn = kTakesTurns ? group : 0; tiles.has(turn); turn += kTakesTurns ? 2 : 1) {
    const Index first_row = tiles.row(turn) + group_row + row_in_group() + blockIdx.x % kSplit * 8;
    const Index first_column = tiles.column(turn) + column_in_band();
    const auto row_of = [&](int r) { return first_row + r / 2 * 64 + r % 2 * 8; };
    BandOperands operands[kResultBands];
    const auto load_bands = [&](int begin, int end) {
#pragma unroll
      for (int band = 0; band < kResultBands; ++band) {
        if (band < begin || band >= end) continue;
        // Clamped rather than skipped: a load that may not happen would stay live through the loop.
        const Index wanted = first_column + band * 4 * kWidth;
        const Index column = has_column(args, wanted) ? wanted : 0;
        operands[band].columns = Epilogue::load_columns(args, column);
#pragma unroll
        for (int r = 0; r < kOwnRows; ++r)
          operands[band].cells[r] =
              Epilogue::load_cells(args, min(row_of(r), args.rows - 1), column);
      }
    };
    load_bands(0, bands_loaded(0));

    Accumulators d[kStrips];
    if (kTakesTurns && turn > 0) wait_for_turn(group);
    Barrier previous;
#pragma unroll 1
    for (int slice = 0; slice < kOwnSlices; ++slice, at.advance()) {
      at.full().wait(at.parity);
      multiply_slice(d, at.tile_a() + group_row * kTileRowBytes, at.tile_b(), slice > 0);
      wgmma_wait<1>();
      if (slice > 0) release(previous);
      previous = at.empty();
    }
    if (kTakesTurns && tiles.has(turn + 1)) give_turn(1 - group);
    if (kTakesTurns) at.skip_tile();
    finish_products(d);
    release(previous);
    if constexpr (kSplit > 1) add_halves(d[0], shared);

#pragma unroll
    for (int band = 0; band < kResultBands; ++band) {
      const int loaded = band == 0 ? bands_loaded(0) : max(bands_loaded(band - 1), band);
      load_bands(loaded, max(bands_loaded(band), band + 1));
      const Index column = first_column + band * 4 * kWidth;
      if (!has_column(args, column)) continue;
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) {
        // The compiler cannot move a check under the test below, and would spill.
        if constexpr (Epilogue::kChecksRange) {
          if (row_of(r) >= args.rows) continue;
        }
        const auto core = core_of<kPaired>(
            [&](int part) { return band_of(d[r / 2], band + part * kResultBands, r % 2); });
        const auto result = Epilogue::apply(args, row_of(r), column, operands[band].columns,
                                            operands[band].cells[r], core);
        if (row_of(r) < args.rows)
          store_vector(args.out + row_of(r) * args.columns + column, result);
      }
    }
  }
}

extern "C" __global__ __launch_bounds__(3 * kGroupThreads,
                                        1) void gemm_wide(const __grid_constant__ Args args,
                                                          const __grid_constant__ TensorMap a,
                                                          const __grid_constant__ TensorMap b) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x < kStages) {
    const Cursor at{shared, threadIdx.x};
    at.full().init(1);
    at.empty().init(kSharers * kGroupsOnTile * kGroupThreads / 32);
  }
  if (kSplit > 1 && threadIdx.x == kStages) {
    const Barrier delivered{shared_address(&shared.delivered)};
    delivered.init(1);
    delivered.expect(sizeof(shared.inbox));
  }
  if (kCluster > 1) cluster_arrive();
  __syncthreads();
  if (kCluster > 1) cluster_wait();

  const int group = warpgroup();
  if (group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) feed(args, a, b, shared);
    __syncwarp();
    if (threadIdx.x < 32) prefetch_next_weights(args);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    multiply(args, shared, group - 1);
  }
}

}  // namespace reprise
