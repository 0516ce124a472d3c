// What the attention kernels share: the online softmax, and the final store.
//
// A block takes kBlockM of the queries of one head, 16 to each warp, and walks over the keys in
// tiles of kBlockN. Scores and results are in the tensor cores' accumulator layout: a thread has
// two rows, eight apart, and d[4 j + 2 r + e] is column 8 j + 2 q + e of its row r, where q is its
// place in its quad.
#pragma once

#include "ops/device/exponent.h"
#include "ops/device/formula.h"
#include "ops/device/pdl.cuh"
#include "ops/primitives/attention/device/sequence.cuh"
#include "ops/primitives/attention/device/softcap.cuh"
#include "ops/primitives/quantise/device/range_finder.cuh"

namespace reprise {

template <class Config>
struct Flash {
  // heads, gqa_group, queries, keys, causal_offset, pieces, scale, out, bias with its strides, and
  // where they apply, spans, softcap, sinks and a last result
  using Args = Config::Args;
  using Index = Config::Index;
  using Element = Config::Element;
  using Copy = Config::Copy;
  static constexpr int kHeadDim = Config::kHeadDim;
  static constexpr int kBlockM = Config::kBlockM;  // queries
  static constexpr int kBlockN = Config::kBlockN;  // keys
  static constexpr bool kCausal = Config::kCausal;
  static constexpr bool kPacked = Config::kPacked;
  static constexpr bool kBiasByKey = Config::kBiasByKey;  // a key mask
  static constexpr bool kBiasByCell = Config::kBiasByCell;
  static constexpr bool kHasBias = kBiasByKey || kBiasByCell;
  static constexpr bool kHasSinks = Config::kHasSinks;
  static constexpr bool kScalesLate =
      Config::kScalesLate;  // the scale is applied with the subtraction of the maximum
  static constexpr bool kZeroMaskedRows = Config::kZeroMaskedRows;
  static constexpr bool kZeroNanRows = Config::kZeroNanRows;

  /// One piece of work: kBlockM queries of one head. Under a causal mask the longest pieces come
  /// first, so that the blocks end together.
  struct Work : Sequence<Args, kPacked> {
    int batch, head, kv_head, first_query, tiles;

    RP_INLINE Work(const Args& args, uint32_t piece) {
      const uint32_t pieces = (args.queries + kBlockM - 1) / kBlockM;
      const uint32_t all_heads = uint32_t(args.pieces) / pieces;
      const uint32_t which = kCausal ? piece % all_heads : piece / pieces;
      first_query = (kCausal ? pieces - 1 - piece / all_heads : piece % pieces) * kBlockM;
      head = which % uint32_t(args.heads);
      batch = which / uint32_t(args.heads);
      kv_head = head / uint32_t(args.gqa_group);
      this->find(args, batch);
      const int all = this->keys(args);
      const int keys =
          kCausal ? max(1, min(all, first_query + kBlockM + int(args.causal_offset))) : all;
      tiles = (keys + kBlockN - 1) / kBlockN;
    }

    /// The grid is for the longest sequence.
    RP_INLINE bool is_idle(const Args& args) const {
      return kPacked && first_query >= this->queries(args);
    }
    RP_INLINE int query(int row) const {
      return first_query + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * row;
    }
    RP_INLINE const auto* bias(const Args& args) const {
      return args.bias + (batch * args.bias_batch + head * args.bias_head +
                          this->first_position * (args.bias_query + args.bias_key));
    }

    /// What all queries add to one key's score. Keys past the end get -∞, so ragged tiles cost
    /// nothing.
    RP_INLINE float key_bias(const Args& args, int key) const {
      if (key >= this->keys(args)) return minus_infinity();
      return kBiasByKey ? convert<float>(bias(args)[key * args.bias_key]) : 0;
    }
  };

  class OnlineSoftmax {
   public:
    /// Turns one tile's Q Kᵀ into P, and scales `out` down if a row's maximum rose. `key_bias` is
    /// in shared memory. It calls `emit(j, r, low, high)` with the pair j of the row r.
    template <int kOut, class Emit>
    RP_INLINE void absorb(const Args& args, const Work& work, int tile, const float* key_bias,
                          float (&s)[kBlockN / 2], float (&out)[kOut], const Emit& emit) {
      // With a bias the maximum comes off first: a mask of the lowest float would overflow in
      // base 2.
      const float scale = kHasBias ? args.scale : args.scale * kLog2E;
      const auto exponential = [](float x) { return fn::exp2_fast(kHasBias ? x * kLog2E : x); };
      // Where it may, the scale waits for the subtraction of the maximum, and then costs nothing.
      const float early = kScalesLate ? 1 : scale;
      const float late = kScalesLate ? scale : 1;
#pragma unroll
      for (float& score : s) score = capped<Config>(args, score);
      if (!kScalesLate || (tile + 1) * kBlockN > work.keys(args)) {
#pragma unroll
        for (int j = 0; j < kBlockN / 8; ++j) {
          const auto bias = load_vector<2>(key_bias + 8 * j + threadIdx.x % 4 * 2);
#pragma unroll
          for (int i = 0; i < 4; ++i) s[4 * j + i] = s[4 * j + i] * early + bias[i % 2];
        }
      }
      if constexpr (kBiasByCell) add_bias(args, work, tile, s);
      if (kCausal && (tile + 1) * kBlockN - 1 > work.first_query + args.causal_offset)
        hide_future(args, work, tile, s);

#pragma unroll
      for (int r = 0; r < 2; ++r) {
        float highest = kScalesLate ? minus_infinity() : highest_[r];
#pragma unroll
        for (int j = 0; j < kBlockN / 8; ++j)
          highest = fmaxf(highest, fmaxf(s[4 * j + 2 * r], s[4 * j + 2 * r + 1]));
        highest = fmaxf(highest, __shfl_xor_sync(~0U, highest, 1));
        highest = fmaxf(highest, __shfl_xor_sync(~0U, highest, 2));
        if (kScalesLate) highest = fmaxf(highest * late, highest_[r]);
        const float shift = highest == minus_infinity() ? 0 : highest;
        const float shrink = exponential(highest_[r] - shift);
        highest_[r] = highest;
        float sum = 0;
#pragma unroll
        for (int j = 0; j < kBlockN / 8; ++j) {
          const float low = exponential(s[4 * j + 2 * r] * late - shift);
          const float high = exponential(s[4 * j + 2 * r + 1] * late - shift);
          sum += low + high;
          emit(j, r, low, high);
        }
        sum_[r] = sum_[r] * shrink + sum;
#pragma unroll
        for (int j = 0; j < kOut / 4; ++j)
          out[4 * j + 2 * r] *= shrink, out[4 * j + 2 * r + 1] *= shrink;
      }
    }

    /// The same, with P packed as the A operands of P V.
    template <int kOut>
    RP_INLINE void absorb(const Args& args, const Work& work, int tile, const float* key_bias,
                          float (&s)[kBlockN / 2], uint32_t (&p)[kBlockN / 16][4],
                          float (&out)[kOut]) {
      absorb(args, work, tile, key_bias, s, out, [&](int j, int r, float low, float high) {
        p[j / 2][j % 2 * 2 + r] = pack<Element>(low, high);
      });
    }

    template <int kOut>
    RP_INLINE void store(const Args& args, const Work& work, const float (&out)[kOut]) const {
      const bool odd = threadIdx.x % 2;
      RangeFinder<Config> range;
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        float sum = sum_[r] + __shfl_xor_sync(~0U, sum_[r], 1);
        sum += __shfl_xor_sync(~0U, sum, 2);
        if constexpr (kHasSinks) {
          const float sink = args.sinks[work.head];
          sum +=
              fn::exp2_fast(kHasBias ? (sink - highest_[r]) * kLog2E : sink * kLog2E - highest_[r]);
        }
        const float share = __fdividef(1, sum);
        const uint32_t kept = kZeroMaskedRows && (kZeroNanRows ? !(sum > 0) : sum == 0) ? 0 : ~0U;
        const Index first_row = kPacked ? work.first_row : Index(work.batch) * args.queries;
        const Index row = (first_row + work.query(r)) * args.heads + work.head;
        Element* to = args.out + row * kHeadDim;
        if constexpr (kSame<Element, float>) {
#pragma unroll
          for (int j = 0; j < kHeadDim / 8 && work.query(r) < work.queries(args); ++j) {
            const Index column = 8 * j + threadIdx.x % 4 * 2;
            const auto pair =
                lanes<2>([&](int e) { return kept ? out[4 * j + 2 * r + e] * share : 0; });
            store_vector(to + column, pair);
            store_copy<Copy>(args, row, column, pair);
            range.add(pair);
          }
        } else {
          // Neighbouring threads trade pairs, so that a quad writes whole 32-byte sectors.
#pragma unroll
          for (int j = 0; j < (kHeadDim + 15) / 16 * 2; j += 2) {
            const uint32_t left =
                pack<Element>(out[4 * j + 2 * r] * share, out[4 * j + 2 * r + 1] * share) & kept;
            const uint32_t right =
                pack<Element>(out[4 * j + 2 * r + 4] * share, out[4 * j + 2 * r + 5] * share) &
                kept;
            const uint32_t traded = __shfl_xor_sync(~0U, odd ? left : right, 1);
            const int column = 8 * (j + odd) + threadIdx.x % 4 / 2 * 4;
            if (work.query(r) < work.queries(args) && (kHeadDim % 16 == 0 || column < kHeadDim)) {
              const uint2 words{odd ? traded : left, odd ? right : traded};
              *reinterpret_cast<uint2*>(to + column) = words;
              const auto four = bits_as<Vector<Element, 4>>(words);
              store_copy<Copy>(args, row, Index(column),
                               lanes<4>([&](int i) { return float(four[i]); }));
            }
          }
        }
      }
      range.publish(args);
    }

   private:
    static RP_INLINE int key_of(int tile, int i) {
      return tile * kBlockN + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    }

    static RP_INLINE void add_bias(const Args& args, const Work& work, int tile,
                                   float (&s)[kBlockN / 2]) {
#pragma unroll
      for (int i = 0; i < kBlockN / 2; ++i) {
        const Index query = min(work.query(i / 2 % 2), int(work.queries(args)) - 1);
        if (key_of(tile, i) < work.keys(args))
          s[i] += convert<float>(
              work.bias(args)[query * args.bias_query + key_of(tile, i) * args.bias_key]);
      }
    }

    static RP_INLINE void hide_future(const Args& args, const Work& work, int tile,
                                      float (&s)[kBlockN / 2]) {
#pragma unroll
      for (int i = 0; i < kBlockN / 2; ++i) {
        if (key_of(tile, i) > work.query(i / 2 % 2) + args.causal_offset) s[i] = minus_infinity();
      }
    }

    float highest_[2] = {minus_infinity(), minus_infinity()};
    float sum_[2] = {};  // of this thread's columns
  };
};

}  // namespace reprise
