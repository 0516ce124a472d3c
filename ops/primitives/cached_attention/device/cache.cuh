// A sequence's place in the caches, which are dense: [slots, groups, capacity, kHeadSize].
#pragma once

#include "generated.h"
#include "ops/device/exponent.h"
#include "ops/device/nvidia.cuh"

namespace reprise {

constexpr int kHeadVectors = kHeadSize / 8;
constexpr int kHeadsPerGroup = kHeads / kGroups;

/// No kernel of the same graph writes the places, so they may be read before wait_for_inputs().
struct Place {
  int slot, length;

  RP_INLINE Place(const Args& args, Index sequence) {
    const auto place = load_vector<2>(args.places + 2 * sequence);
    slot = place[0];
    length = place[1];
  }

  RP_INLINE bool is_padding() const { return slot < 0; }
  /// The offset of one group's first key or value.
  RP_INLINE int64_t start(const Args& args, int group) const {
    return (int64_t(slot) * kGroups + group) * args.capacity * kHeadSize;
  }
};

/// The factor that takes weights made under the maximum `old` to those under `highest`.
RP_INLINE float rescaling(float old, float highest) {
  return old == minus_infinity() ? 0 : fn::exp2_fast((old - highest) * kLog2E);
}

/// Some keys' part of a softmax: the greatest score, and the sums of weights and of weighted
/// values.
struct Partial {
  float highest, weight, value;

  RP_INLINE float result() const {
    return kZeroMaskedRows && (kZeroNanRows ? !(weight > 0) : weight == 0) ? 0 : value / weight;
  }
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

}  // namespace reprise
