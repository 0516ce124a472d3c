// A's side of a split float32 GEMM. ops/device/split.h has the idea, and split_weights.h B's side.
//
// A stays float32 in shared memory, and is split in registers. A row's scale is found online, as
// flash attention finds its maximum: when a K tile would overflow, the scale and the sums shrink.
//
// Tensor cores truncate their sums, an error that grows in proportion to K. So the kernels promote
// theirs: they add them to totals, with rounding, and start again.
#pragma once

#include "ops/device/split.h"
#include "ops/device/warp.cuh"

namespace reprise {

/// One warp's 16 rows.
template <bool kHasKScales>
class SplitStrip {
 public:
  /// The A operands of a K tile's two steps.
  struct Fragments {
    uint32_t hi[2][4], lo[2][4];
  };

  /// `rows` is the address of the strip in a swizzled tile. It touches no sum.
  RP_INLINE Fragments split(uint32_t rows, const float* k_scales, int k_tile) {
    Fragments a;
    // It bets that the scales still hold, which keeps their test off the critical path.
    for (has_shrunk_ = k_tile == 0;; has_shrunk_ = true) {
      Vector<float, 8> x[2] = {load_row(rows, 0), load_row(rows, 1)};
      if constexpr (kHasKScales) {
        const auto factors = load_vector<8>(k_scales + threadIdx.x % 4 * 8);
#pragma unroll
        for (int i = 0; i < 16; ++i) x[i / 8][i % 8] *= factors[i % 8];
      }
      if (has_shrunk_) {
#pragma unroll
        for (int r = 0; r < 2; ++r)
          scale_[r] = fminf(scale_[r], scale_for(greatest_of_lanes<4>(greatest_magnitude(x[r]))));
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int r = i % 2;
        split_pair(x[r][i - r] * scale_[r], x[r][i - r + 1] * scale_[r], a.hi[i / 4][i % 4],
                   a.lo[i / 4][i % 4]);
      }
      if (has_shrunk_ || !__any_sync(~0U, is_saturated(a))) return a;
    }
  }

  /// Between a K tile's split and its MMAs, with none in flight: moves sums to the new scales.
  template <class... Sums>
  RP_INLINE void rescale(int k_tile, Sums&... all) {
    if (has_shrunk_ && k_tile > 0) {
      const auto ratio = lanes<2>([&](int r) { return scale_[r] * inverse(sums_scale_[r]); });
      const auto shrink = [&]<int kCount>(float (&sums)[kCount]) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) sums[i] *= ratio[i / 2 % 2];
      };
      (shrink(all), ...);
    }
    sums_scale_[0] = scale_[0], sums_scale_[1] = scale_[1];
  }

  /// The true value of a sum in this thread's upper or lower row.
  RP_INLINE float unscaled(float sum, int r, float column_root) const {
    const float root = inverse_root(scale_[r]) * column_root;
    return sum * root * root;
  }

 private:
  static RP_INLINE bool is_saturated(const Fragments& a) {
    constexpr uint32_t kGreatestHalf = 0x7bff;
    const auto greater = [](uint32_t x, uint32_t y) {
      asm("{ .reg .b32 x, y; abs.f16x2 x, %0; abs.f16x2 y, %1; max.f16x2 %0, x, y; }"
          : "+r"(x)
          : "r"(y));
      return x;
    };
    const auto four = lanes<4>([&](int i) { return greater(a.hi[0][i], a.hi[1][i]); });
    const uint32_t both = greater(greater(four[0], four[1]), greater(four[2], four[3]));
    return max(both >> 16, both & 0xffff) >= kGreatestHalf;
  }

  /// A thread takes eight neighbours. B's K is permuted to match.
  static RP_INLINE Vector<float, 8> load_row(uint32_t rows, int r) {
    const int row = threadIdx.x % 32 / 4 + 8 * r;
    Vector<float, 8> x;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(x[4 * half]), "=f"(x[4 * half + 1]), "=f"(x[4 * half + 2]),
                     "=f"(x[4 * half + 3])
                   : "r"(rows + swizzled(row, threadIdx.x % 4 * 2 + half))
                   : "memory");
    }
    return x;
  }

  float scale_[2] = {kGreatestScale, kGreatestScale};
  float sums_scale_[2] = {kGreatestScale, kGreatestScale};
  bool has_shrunk_ = false;
};

}  // namespace reprise
