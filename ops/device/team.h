// A team is kSize neighbouring threads that share one row. kSize is a power of two.
#pragma once

#include "ops/device/formula.h"

namespace reprise {

/// Gives each thread its team's values, merged. All threads of the block must call it.
template <class Vendor, int kSize, class T, class Merge>
RP_INLINE T merge_in_team(T value, const Merge& merge) {
  constexpr int kWarp = Vendor::kWarpSize;
  RP_UNROLL
  for (int mask = (kSize < kWarp ? kSize : kWarp) / 2; mask > 0; mask /= 2) {
    value = merge(value, Vendor::shuffle_xor(value, mask));
  }
  if constexpr (kSize > kWarp) {
    T* slots = Vendor::template warp_slots<T>();
    Vendor::sync_block();  // the last call's values have been read
    if (Vendor::thread() % kWarp == 0) slots[Vendor::thread() / kWarp] = value;
    Vendor::sync_block();
    slots += Vendor::thread() / kSize * (kSize / kWarp);
    value = slots[0];
    RP_UNROLL
    for (int warp = 1; warp < kSize / kWarp; ++warp) value = merge(value, slots[warp]);
  }
  return value;
}

template <class Vendor, int kSize, class T>
RP_INLINE T sum_in_team(T value) {
  return merge_in_team<Vendor, kSize>(value, [](T a, T b) { return a + b; });
}

}  // namespace reprise
