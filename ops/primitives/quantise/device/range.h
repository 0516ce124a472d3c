// From a row's range to its codes, for both the host compiler and NVRTC.
#pragma once

#include "ops/device/quantise.h"

namespace reprise {

/// It always holds 0. A NaN spreads to both ends.
struct ValueRange {
  float low = 0, high = 0;

  RP_INLINE ValueRange with(const ValueRange& other) const {
    return {fn::min(low, other.low), fn::max(high, other.high)};
  }
};

template <class Code>
struct RangeQuantiser {
  float scale;
  uint8_t zero = 0;

  RP_INLINE explicit RangeQuantiser(const ValueRange& range) {
    if constexpr (kIsFloat<Code>) {
      scale = fn::max(fn::max(range.high, -range.low), kLeastPeak) / kLargestFloat8;
    } else {
      scale = range.high == range.low ? 1 : (range.high - range.low) / 255;
      zero = saturated<uint8_t>(-range.low / scale);
    }
  }

  /// What saturates to the code of x.
  RP_INLINE float steps(float x) const {
    return kIsFloat<Code> ? x * (1 / scale) : fn::rint(x / scale) + static_cast<float>(zero);
  }
};

}  // namespace reprise
