// Splits K and V once for flash_split.cu, a block for each tile of each.
#include "ops/primitives/attention/device/sequence.cuh"
#include "ops/primitives/attention/device/split_tile.cuh"

namespace reprise {

template <class Config>
struct SplitKv {
  // kv_heads, keys, split; k and v, each with its batch, head and row strides; with kPacked, spans
  using Args = Config::Args;
  using Index = Config::Index;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kHeadDim = Config::kHeadDim;
  static constexpr int kPaddedDim = Config::kPaddedDim;
  static constexpr int kBlockN = Config::kBlockN;
  static constexpr bool kPacked = Config::kPacked;

  static RP_INLINE void run(const Args& args) {
    const bool is_v = blockIdx.y;
    const Index tiles = (args.keys + kBlockN - 1) / kBlockN;
    const Index all_heads = quotient(Index(blockIdx.x), tiles);
    const Index batch = quotient(all_heads, Index(args.kv_heads));
    const Index head = all_heads - batch * args.kv_heads;
    const Index first_key = (blockIdx.x - all_heads * tiles) * kBlockN;
    const Index pitch = is_v ? +args.v_row : +args.k_row;
    Sequence<Args, kPacked> sequence;
    sequence.find(args, batch);
    const float* from = is_v ? args.v + (batch * args.v_batch + head * args.v_head)
                             : args.k + (batch * args.k_batch + head * args.k_head);
    auto& to = static_cast<SplitKvTile<kBlockN, kPaddedDim>*>(args.split)[blockIdx.x];
    wait_for_inputs();
    let_next_kernel_start();
    if (kPacked && first_key >= sequence.keys(args)) return;
    to.tiles[is_v].template fill<kThreads, kHeadDim>(
        to.sizes[is_v], from + sequence.first_row * pitch, pitch, first_key, sequence.keys(args));
  }
};

}  // namespace reprise
