// The GEMM for few rows, where latency is everything. tile.cuh has the layout.
//
// A block makes one tile of 64 rows. It starts while its predecessor still runs, and fetches as
// much of its weights as shared memory holds before it waits for its input. Warps 0 to 3 multiply;
// one thread of warp 4 feeds a ring of A tiles, and a longer ring of B tiles.
//
// The kSplit blocks of a cluster share out the depth of one tile. Each then sends every vector of
// its sums to the block that owns that vector, which adds them up and runs the epilogue.
#include "ops/primitives/gemm/device/tile.cuh"

namespace reprise {

constexpr int kSlicesPerBlock = (kSlices + kSplit - 1) / kSplit;
constexpr int kVectors = 2 * kBands;  // for each thread
constexpr int kOwnedVectors = (kVectors + kSplit - 1) / kSplit;
using Sums = Vector<float, kWidth>;
static_assert(kTileRows == 64 && kStagesA <= kStagesB && sizeof(Sums) == 16);

struct Shared {
  char a[kStagesA][kTileABytes];
  char b[kStagesB][kTileBBytes];
  Sums inbox[kSplit > 1 ? kOwnedVectors * kSplit * kGroupThreads : 1];
  // Each slice has barriers of its own, so that none is used twice.
  uint64_t full[kSlicesPerBlock], consumed[kSlicesPerBlock], delivered;
};
static_assert(sizeof(Shared) <= kSharedBytes);

struct Block {
  Shared& shared;
  int part, first_slice, slices, row, column;

  RP_INLINE Barrier full(int slice) const { return Barrier{shared_address(shared.full)}[slice]; }
  RP_INLINE Barrier consumed(int slice) const {
    return Barrier{shared_address(shared.consumed)}[slice];
  }
  RP_INLINE Barrier delivered() const { return {shared_address(&shared.delivered)}; }
  RP_INLINE uint32_t tile_a(int stage) const { return shared_address(shared.a[stage]); }
  RP_INLINE uint32_t tile_b(int stage) const { return shared_address(shared.b[stage]); }
};

RP_INLINE void feed(const Args& args, const TensorMap& a, const TensorMap& b, const Block& block) {
  const auto fetch_weights = [&](int slice) {
    block.full(slice).expect(kTileABytes + kTileBBytes);
    fetch_columns(block.tile_b(slice % kStagesB), b, block.full(slice), block.first_slice + slice,
                  block.column);
  };
  const RowFetcher fetch_rows(args, block.row, block.column);
  prefetch(a);
  if (!kWeightsAreConstant) wait_for_inputs();
  for (int slice = 0; slice < kStagesB && slice < block.slices; ++slice) fetch_weights(slice);
  wait_for_inputs();
#pragma unroll
  for (int slice = 0; slice < kSlicesPerBlock; ++slice) {
    if (slice >= block.slices) break;
    const int freed = slice - kStagesA;
    if (freed >= 0) block.consumed(freed).wait();
    if (freed >= 0 && freed + kStagesB < block.slices) fetch_weights(freed + kStagesB);
    fetch_rows(block.tile_a(slice % kStagesA), a, block.full(slice), block.first_slice + slice);
  }
}

RP_INLINE void multiply(const Args& args, const Block& block) {
  // Vector v is band v / 2 of the upper or lower row, and belongs to the block v % kSplit.
  const auto for_each_owned = [&](const auto& visit) {
#pragma unroll
    for (int slot = 0; slot < kOwnedVectors; ++slot) {
      const int v = slot * kSplit + block.part;
      const Index row = block.row + row_in_group() + v % 2 * 8;
      const Index column = block.column + v / 2 * 4 * kWidth + column_in_band();
      if ((kVectors % kSplit == 0 || v < kVectors) && has_column(args, column))
        visit(slot, row, column);
    }
  };
  Epilogue::Columns columns[kOwnedVectors];
  Epilogue::Cells cells[kOwnedVectors];
  if (!Epilogue::kColumnsAreConstant) wait_for_inputs();
  for_each_owned(
      [&](int slot, Index, Index column) { columns[slot] = Epilogue::load_columns(args, column); });
  wait_for_inputs();
  let_next_kernel_start();
  for_each_owned([&](int slot, Index row, Index column) {
    cells[slot] = Epilogue::load_cells(args, min(row, args.rows - 1), column);
  });

  Accumulators d[1];

#pragma unroll 1
  for (int slice = 0, stage_a = 0, stage_b = 0; slice < block.slices; ++slice) {
    block.full(slice).wait();
    multiply_slice(d, block.tile_a(stage_a), block.tile_b(stage_b), slice > 0);
    if (++stage_a == kStagesA) stage_a = 0;
    if (++stage_b == kStagesB) stage_b = 0;
    if constexpr (kStagesA < kSlicesPerBlock) {
      wgmma_wait<1>();
      if (slice > 0 && threadIdx.x % 32 == 0) block.consumed(slice - 1).arrive();
    }
  }

  finish_products(d);

  const auto inbox = [&](int slot, int sender) {
    return &block.shared.inbox[(slot * kSplit + sender) * kGroupThreads + threadIdx.x];
  };
  if constexpr (kSplit > 1) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      send(shared_address(inbox(v / kSplit, block.part)), block.delivered(), v % kSplit,
           band_of(d[0], v / 2, v % 2));
    }
    block.delivered().wait();
  }
  for_each_owned([&](int slot, Index row, Index column) {
    Sums sums = kSplit == 1 ? band_of(d[0], slot / 2, slot % 2) : *inbox(slot, 0);
#pragma unroll
    for (int sender = 1; sender < kSplit; ++sender) {
      const Sums more = *inbox(slot, sender);
      sums = lanes<kWidth>([&](int i) { return sums[i] + more[i]; });
    }
    const auto result = Epilogue::apply(args, row, column, columns[slot], cells[slot], sums);
    if (row < args.rows) store_vector(args.out + row * args.columns + column, result);
  });
}

extern "C" __global__ __launch_bounds__(kGroupThreads +
                                        32) void gemm_narrow(const __grid_constant__ Args args,
                                                             const __grid_constant__ TensorMap a,
                                                             const __grid_constant__ TensorMap b) {
  extern __shared__ __align__(1024) char memory[];
  const int part = kSplit == 1 ? 0 : blockIdx.x % kSplit;
  const int first_slice = part * kSlicesPerBlock;
  const Block block{
      *reinterpret_cast<Shared*>(memory),
      part,
      first_slice,
      kSlices % kSplit == 0 ? kSlicesPerBlock : min(kSlicesPerBlock, kSlices - first_slice),
      int(blockIdx.x / kSplit * kTileRows),
      int(blockIdx.y * kTileColumns)};

  for (int slice = threadIdx.x; slice < kSlicesPerBlock; slice += blockDim.x) {
    block.full(slice).init(1);
    block.consumed(slice).init(kGroupThreads / 32);
  }
  if (kSplit > 1 && threadIdx.x == kGroupThreads) {
    block.delivered().init(1);
    block.delivered().expect((kVectors - part + kSplit - 1) / kSplit * kSplit * kGroupThreads *
                             sizeof(Sums));
  }
  if (kSplit > 1) cluster_arrive();
  __syncthreads();

  if (warpgroup() == 0) {
    if (kSplit > 1) cluster_wait();
    multiply(args, block);
  } else {
    if (threadIdx.x == kGroupThreads) feed(args, a, b, block);
    __syncwarp();
    prefetch_next_weights(args);
    if (kSplit > 1) cluster_wait();
  }
}

}  // namespace reprise
