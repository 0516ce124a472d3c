// Makes the persistent GEMM's tiles of B from 4-bit or 8-bit codes, in place of TMA. Each of the
// four producer warps streams chunks of its own rows, and expands them a K tile at a time.
#pragma once

#include "ops/primitives/gemm/device/tile.cuh"
#include "ops/primitives/gemv/device/chunk.cuh"

namespace reprise {

template <class Config>
struct PackedB {
  using Args = Config::Args;
  using Tile = GemmTile<Config>;
  using Chunk = WeightChunk<Config>;
  static constexpr int kBits = Chunk::kBits;
  static constexpr int kStages = Config::kChunkStages;

  static constexpr int kGroups = Tile::kBlockN / 64;  // of 16 rows, for each warp
  static constexpr int kTilePieces = kBits / 2;       // of a row in a K tile
  static constexpr int kChunkTiles = 8 / kTilePieces;

  Chunk chunks[kStages][4 * kGroups];

  static RP_INLINE int group(int own) { return threadIdx.x / 32 * kGroups + own; }

  /// Starts to fetch the chunks that begin with `k_tile`, for the tile that starts at `column`.
  RP_INLINE void fetch(const Args& args, int stage, int k_tile, int column) {
#pragma unroll 1
    for (int own = 0; own < kGroups; ++own) {
      chunks[stage][group(own)].fetch(args, k_tile / kChunkTiles, [&](int row) -> int64_t {
        const int place = Tile::Layout::row_of_b(16 * group(own) + row);
        return min(column + place % Tile::kOutN, int(args.n) - 1) + place / Tile::kOutN * args.n;
      });
    }
  }

  /// Writes the stage's K tile of this number to `tile`.
  RP_INLINE void expand(int stage, int k_tile, char* tile) {
    const int row = threadIdx.x % 16;
#pragma unroll
    for (int i = 0; i < kGroups * kTilePieces / 2; ++i) {
      const int piece = i / kGroups * 2 + threadIdx.x % 32 / 16;
      const int tile_row = 16 * group(i % kGroups) + row;
      expand_piece(chunks[stage][group(i % kGroups)], row, k_tile * kTilePieces + piece,
                   [&](int vector, const Chunk::Piece& weights) {
                     const int at = swizzled(tile_row, piece * kChunkTiles + vector);
                     *reinterpret_cast<Chunk::Piece*>(tile + at) = weights;
                   });
    }
  }

 private:
  /// Calls `store` with each eight weights.
  template <class Store>
  static RP_INLINE void expand_piece(Chunk& chunk, int row, int piece, const Store& store) {
    using namespace halves;
    // A byte's upper code stays where it is, and so counts sixteen times.
    constexpr auto pair = [](uint32_t low, uint32_t high) {
      return kBits == 4 ? (low & 0xffff) | high << 16 : low;
    };
    const auto factor = [&](int of) {
      return reinterpret_cast<const uint16_t*>(&chunk.factors(of))[piece] * kBoth;
    };
    const uint32_t zero =
        Chunk::kHasZeros ? factor(16 + row) : (kBits == 4 ? 0x4800 : 0x5800) * kBoth;
    const uint32_t offset = halves::fma(zero, kMinusOne, pair(kMinus1024, kMinus64));
    const uint32_t scale = factor(row);
    const typename Chunk::Piece codes = chunk.weights(row, piece);
#pragma unroll
    for (int vector = 0; vector < 16 / kBits; ++vector) {
      store(vector, lanes<4>([&](int i) {
              const uint32_t raised =
                  kBits == 4 ? on_1024(__byte_perm(codes[vector], 0, 0x1111 * i), 0x00f0000f)
                             : __byte_perm(codes[(2 * vector + i / 2) % 4], k1024,
                                           i % 2 ? 0x5352 : 0x5150);
              return halves::fma(halves::fma(raised, pair(kOne, kSixteenth), offset), scale, 0);
            }));
    }
  }
};

}  // namespace reprise
