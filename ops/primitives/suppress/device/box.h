// For both the host compiler and NVRTC.
#pragma once

#include "ops/primitives/map/device/functions.h"

namespace reprise {

struct Box {
  float top, left, bottom, right;

  /// Rounded by itself. Fused into a sum, it could tip an overlap that equals the threshold.
  static RP_INLINE float area_of(float height, float width) {
#ifdef __CUDACC_RTC__
    return __fmul_rn(height, width);
#else
    return height * width;
#endif
  }
  RP_INLINE float area() const { return area_of(bottom - top, right - left); }

  /// Whether their intersection over their union is above the threshold.
  RP_INLINE bool overlaps(const Box& other, float threshold) const {
    const float height = fn::min(bottom, other.bottom) - fn::max(top, other.top);
    const float width = fn::min(right, other.right) - fn::max(left, other.left);
    if (!(height > 0 && width > 0)) return false;
    const float shared = area_of(height, width);
    return shared / (area() + other.area() - shared) > threshold;
  }
};

}  // namespace reprise
