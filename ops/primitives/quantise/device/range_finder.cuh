// How the kernel that makes a value finds its range, for the Quantise that follows.
#pragma once

#include "ops/device/nvidia.cuh"
#include "ops/device/team.h"
#include "ops/primitives/quantise/device/range.h"

namespace reprise {

/// It does nothing unless kRangeSlots is above 0. Args then has that many `ranges`, all cleared.
template <class Config>
class RangeFinder {
 public:
  template <class T, int kCount>
  RP_INLINE void add(const Vector<T, kCount>& x) {
    if constexpr (Config::kRangeSlots > 0) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) range_ = range_.with({x[i], x[i]});
    }
  }

  /// All lanes of the warp must call it.
  RP_INLINE void publish(const Config::Args& args) const {
    if constexpr (Config::kRangeSlots > 0) {
      constexpr uint32_t kSign = 1U << 31;
      const ValueRange all =
          merge_in_team<Nvidia, 32>(range_, [](ValueRange a, ValueRange b) { return a.with(b); });
      const uint32_t lane = threadIdx.x % 32;
      const uint32_t slot =
          (blockIdx.x + blockIdx.y * 7 + threadIdx.x / 32 * 19) % Config::kRangeSlots;
      // Floats of one sign are ordered as their bits are, with NaN last.
      const uint32_t bits =
          lane == 0 ? bits_as<uint32_t>(all.low) | kSign : bits_as<uint32_t>(all.high) & ~kSign;
      if (lane < 2) atomicMax(args.ranges + 2 * slot + lane, bits);
    }
  }

 private:
  ValueRange range_;
};

}  // namespace reprise
