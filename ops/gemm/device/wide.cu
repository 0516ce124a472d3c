// The GEMM for many rows, where throughput is everything. tile.cuh has the layout.
//
// One block stays on each multiprocessor and works through its share of the tiles. One thread of
// warpgroup 0 feeds a ring of slices, and warpgroups 1 and 2 multiply. Either they split each
// tile's rows, or (kTakesTurns) each takes whole tiles in turn, so that one's epilogue hides behind
// the other's products.
//
// With kPair, two blocks take tiles above each other, and each fetches half of B for both.
#include "ops/gemm/device/tile.cuh"

namespace reprise {

constexpr int kGroupsOnTile = kTakesTurns ? 1 : 2;
constexpr int kStrips = kTileRows / kGroupsOnTile / 64;
constexpr int kCluster = kPair ? 2 : 1;

struct Shared {
  struct Stage {
    char a[kTileABytes];
    char b[kTileBBytes];
  } stages[kStages];
  uint64_t full[kStages], empty[kStages];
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

/// This block's tiles. They are numbered along rows, so that those in flight share rows of A.
struct Tiles {
  static constexpr uint32_t kAcross = (Args::columns + kResultColumns - 1) / kResultColumns;
  uint32_t count;

  RP_INLINE explicit Tiles(const Args& args)
      : count((args.rows + kCluster * kTileRows - 1) / (kCluster * kTileRows) * kAcross) {}
  RP_INLINE uint32_t number(int turn) const {
    return blockIdx.x / kCluster + turn * (gridDim.x / kCluster);
  }
  RP_INLINE bool has(int turn) const { return number(turn) < count; }
  RP_INLINE int row(int turn) const {
    return (number(turn) / kAcross * kCluster + blockIdx.x % kCluster) * kTileRows;
  }
  RP_INLINE int column(int turn) const { return number(turn) % kAcross * kResultColumns; }
};

RP_INLINE void feed(const Args& args, const TensorMap& a, const TensorMap& b, Shared& shared) {
  const Tiles tiles(args);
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
  if (kWeightsAreConstant) fetch_weights({shared}, 0, tiles.column(0));
  wait_for_inputs();

  Cursor at{shared};
  for (int turn = 0; tiles.has(turn); ++turn) {
    const int column = tiles.column(turn);
    const RowFetcher fetch_rows(args, tiles.row(turn), column);
#pragma unroll 1
    for (int slice = 0; slice < kSlices; ++slice, at.advance()) {
      at.empty().wait(at.parity ^ 1);
      if (!kWeightsAreConstant || turn > 0 || slice > 0) fetch_weights(at, slice, column);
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
  Epilogue::Cells cells[2 * kStrips];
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
  if (lane < kCluster) kPair ? empty.arrive_in_block(lane) : empty.arrive();
}

RP_INLINE void multiply(const Args& args, Shared& shared, int group) {
  const Tiles tiles(args);
  const int group_row = kTakesTurns ? 0 : group * kStrips * 64;
  Cursor at{shared};
  if (kTakesTurns && group == 1) at.skip_tile();
  wait_for_inputs();
  let_next_kernel_start();

  for (int turn = kTakesTurns ? group : 0; tiles.has(turn); turn += kTakesTurns ? 2 : 1) {
    const Index first_row = tiles.row(turn) + group_row + row_in_group();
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
        for (int r = 0; r < 2 * kStrips; ++r)
          operands[band].cells[r] =
              Epilogue::load_cells(args, min(row_of(r), args.rows - 1), column);
      }
    };
    load_bands(0, bands_loaded(0));

    Accumulators d[kStrips];
    if (kTakesTurns && turn > 0) wait_for_turn(group);
    Barrier previous;
#pragma unroll 1
    for (int slice = 0; slice < kSlices; ++slice, at.advance()) {
      at.full().wait(at.parity);
      multiply_slice(d, at.tile_a() + group_row * kTileRowBytes, at.tile_b(), slice > 0);
      wgmma_wait<1>();
      if (slice > 0) release(previous);
      previous = at.empty();
    }
    if (kTakesTurns && tiles.has(turn + 1)) give_turn(1 - group);
    if (kTakesTurns) at.skip_tile();
    wgmma_wait<0>();
    release(previous);
#pragma unroll
    for (Accumulators& strip : d) pin(strip);

#pragma unroll
    for (int band = 0; band < kResultBands; ++band) {
      const int loaded = band == 0 ? bands_loaded(0) : max(bands_loaded(band - 1), band);
      load_bands(loaded, max(bands_loaded(band), band + 1));
      const Index column = first_column + band * 4 * kWidth;
      if (!has_column(args, column)) continue;
#pragma unroll
      for (int r = 0; r < 2 * kStrips; ++r) {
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
    at.empty().init(kCluster * kGroupsOnTile * kGroupThreads / 32);
  }
  if (kPair) cluster_arrive();
  __syncthreads();
  if (kPair) cluster_wait();

  // Taking it from lane 0 tells the compiler that a warp agrees on its role.
  const int group = __shfl_sync(~0U, threadIdx.x / kGroupThreads, 0);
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
