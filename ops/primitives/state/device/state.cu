// Copies a recurrent state between each sequence's own memory and a dense batch of them.
#include "ops/device/nvidia.cuh"

namespace reprise {

template <class Config>
struct CopyState {
  using Args = Config::Args;  // pieces, offset, block_table, sequence_table, dense
  using Index = Config::Index;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kPieceBytes = Config::kPieceBytes;  // a thread's share
  static constexpr bool kStores = Config::kStores;

  using Piece = WordsOf<Vector<char, kPieceBytes>>::Type;

  static RP_INLINE void run(const Args& args) {
    const Index piece = Index(blockIdx.x) * kThreads + threadIdx.x;
    const int64_t first = args.sequence_table[2 * blockIdx.y];
    const int64_t address = first < 0 ? 0 : args.block_table[first - 1] + args.offset;
    Nvidia::wait_for_inputs();
    if (piece >= args.pieces) return;
    Piece* kept = static_cast<Piece*>(__cvta_global_to_generic(address));
    Piece& dense = reinterpret_cast<Piece*>(args.dense)[blockIdx.y * args.pieces + piece];
    if constexpr (!kStores) {
      dense = first < 0 ? Piece{} : kept[piece];
    } else if (first >= 0) {
      kept[piece] = dense;
    }
  }
};

}  // namespace reprise
