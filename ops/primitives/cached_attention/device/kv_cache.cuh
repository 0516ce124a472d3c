// What the kernels over a KV cache share. K and V are each [slots, kKvHeads, capacity, kHeadDim].
#pragma once

#include "ops/device/exponent.h"
#include "ops/device/nvidia.cuh"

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
  using Args = Config::Args;  // k, v, capacity, sequence_table; sequences, queries, appended, scale
  using Index = Config::Index;
  using Element = Config::Element;
  static constexpr int kHeads = Config::kHeads;
  static constexpr int kKvHeads = Config::kKvHeads;  // fewer than kHeads with GQA
  static constexpr int kHeadDim = Config::kHeadDim;
  static constexpr bool kZeroMaskedRows = Config::kZeroMaskedRows;
  static constexpr bool kZeroNanRows = Config::kZeroNanRows;

  static constexpr int kHeadVectors = kHeadDim / 8;
  static constexpr int kGroupSize = kHeads / kKvHeads;

  /// No kernel of the same graph writes these, so they may be read before wait_for_inputs().
  struct Sequence {
    int slot, length;

    RP_INLINE Sequence(const Args& args, Index number) {
      const auto entry = load_vector<2>(args.sequence_table + 2 * number);
      slot = entry[0];
      length = entry[1];
    }

    RP_INLINE bool is_padding() const { return slot < 0; }
    /// The offset of one head's first key or value.
    RP_INLINE int64_t start(const Args& args, int kv_head) const {
      return (int64_t(slot) * kKvHeads + kv_head) * args.capacity * kHeadDim;
    }
    RP_INLINE Element result(const Partial& all) const {
      const auto average = [&] {
        const bool is_empty = kZeroNanRows ? !(all.weight > 0) : all.weight == 0;
        return kZeroMaskedRows && is_empty ? 0 : all.value / all.weight;
      };
      return convert<Element>(is_padding() ? 0 : average());
    }
  };
};

}  // namespace reprise
