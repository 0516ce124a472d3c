// What the kernels over a KV cache share. CachedAttention describes its blocks and tables.
#pragma once

#include "ops/device/exponent.h"
#include "ops/device/nvidia.cuh"
#include "ops/primitives/attention/device/softcap.cuh"

namespace reprise {

/// The factor that takes weights made under the maximum `old` to those under `highest`.
RP_INLINE float rescaling(float old, float highest) {
  return old == minus_infinity() ? 0 : fn::exp2_fast((old - highest) * kLog2E);
}

/// Some keys' part of a softmax: the greatest score, and the sums of weights and of weighted
/// values.
struct Partial {
  float highest, weight, value;
};

/// The first `count` of at most kMost parts, as one.
template <int kMost, class Part>
RP_INLINE Partial merged(int count, const Part& part) {
  Partial parts[kMost];
  Partial all{minus_infinity(), 0, 0};
#pragma unroll
  for (int i = 0; i < kMost; ++i) parts[i] = i < count ? part(i) : all;
#pragma unroll
  for (const Partial& each : parts) all.highest = fmaxf(all.highest, each.highest);
#pragma unroll
  for (const Partial& each : parts) {
    const float share = rescaling(each.highest, all.highest);
    all.weight += each.weight * share;
    all.value += each.value * share;
  }
  return all;
}

template <class Config>
struct KvCache {
  // block_table, sequence_table, k_offset, v_offset; sequences, queries, appended, scale
  using Args = Config::Args;
  using Index = Config::Index;
  using Element = Config::Element;
  static constexpr int kHeads = Config::kHeads;
  static constexpr int kKvHeads = Config::kKvHeads;  // fewer than kHeads with GQA
  static constexpr int kHeadDim = Config::kHeadDim;
  static constexpr int kBlockTokens = Config::kBlockTokens;
  static constexpr int kWindow = Config::kWindow;  // a sliding one, or 0
  static constexpr bool kZeroMaskedRows = Config::kZeroMaskedRows;
  static constexpr bool kZeroNanRows = Config::kZeroNanRows;

  static constexpr int kHeadVectors = kHeadDim / 8;
  static constexpr int kGroupSize = kHeads / kKvHeads;

  /// One position of one KV head. The later positions of its block follow it.
  struct Entry {
    int64_t address;

    RP_INLINE Element* key(const Args& args) const { return at(args.k_offset); }
    RP_INLINE Element* value(const Args& args) const { return at(args.v_offset); }
    RP_INLINE Element* at(int64_t offset) const {
      return static_cast<Element*>(__cvta_global_to_generic(address + offset));
    }
  };

  /// No kernel of the same graph writes these, so they may be read before wait_for_inputs().
  /// Positions count from the first block in the window.
  struct Sequence {
    int first_block, length, skipped;

    RP_INLINE Sequence(const Args& args, Index number) {
      const auto entry = load_vector<2>(args.sequence_table + 2 * number);
      const bool slides = kWindow > 0 && entry[0] >= 0;
      skipped = slides ? max(int(entry[1]) + 1 - kWindow, 0) / kBlockTokens * kBlockTokens : 0;
      first_block = entry[0] + skipped / kBlockTokens;
      length = entry[1] - skipped;
    }

    /// How many earlier rows share this one's blocks. A whole warp asks.
    static RP_INLINE int rows_before(const Args& args, int number) {
      const int other = min(int(threadIdx.x % 32), number);
      const bool shares = args.sequence_table[2 * other] == args.sequence_table[2 * number];
      return __popc(__ballot_sync(~0U, shares) & ((1U << number) - 1));
    }

    RP_INLINE bool is_padding() const { return first_block < 0; }
    RP_INLINE Entry entry(const Args& args, int kv_head, int position) const {
      const int row = kv_head * kBlockTokens + position % kBlockTokens;
      return {args.block_table[first_block + position / kBlockTokens] +
              row * kHeadDim * int(sizeof(Element))};
    }
    RP_INLINE Element result(const Args& args, int head, Partial all) const {
      if constexpr (Config::kHasSinks)
        all.weight += fn::exp2_fast((args.sinks[head] - all.highest) * kLog2E);
      const auto average = [&] {
        const bool is_empty = kZeroNanRows ? !(all.weight > 0) : all.weight == 0;
        return kZeroMaskedRows && is_empty ? 0 : all.value / all.weight;
      };
      return convert<Element>(is_padding() ? 0 : average());
    }
  };
};

}  // namespace reprise
