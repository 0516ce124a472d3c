// The mean and the variance in one pass, for both the host compiler and NVRTC.
#pragma once

#include "ops/primitives/reduce/device/fold.h"

namespace reprise {

/// Sums are of distances from a pivot among the elements, so a large mean cancels nothing.
template <class T>
struct Fold<T, Folding::kMoments> {
  struct Result {
    T mean, variance;
  };

  T pivot{};
  int64_t index = -1;  // -1 while there is no element yet
  T count = 1, sum = 0, squares = 0;

  RP_INLINE void merge(const Fold& other, bool /*last_index*/) {
    if (other.index < 0) return;
    if (index < 0) {
      *this = other;
      return;
    }
    // The first element may be far from the rest, which only a short stretch can afford.
    if (other.count > 1) *this = about(pivot + sum / count);
    const Fold moved = other.about(pivot);
    count += moved.count;
    sum += moved.sum;
    squares += moved.squares;
  }

  RP_INLINE Result result(int64_t /*count*/) const {
    const T offset = sum / count;
    return {pivot + offset, fn::max(squares / count - offset * offset, T(0))};
  }

  RP_INLINE Fold about(T centre) const {
    const T shift = pivot - centre;
    const T moved_sum = sum + count * shift;
    return {centre, index, count, moved_sum, squares + shift * (sum + moved_sum)};
  }
};

}  // namespace reprise
