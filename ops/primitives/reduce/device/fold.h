// The reductions, for both the host compiler and NVRTC.
#pragma once

#include "ops/primitives/map/device/functions.h"

namespace reprise {

enum class Folding { kSum, kMean, kProduct, kMin, kMax, kArgMin, kArgMax, kMoments };

/// The reduction of some of a row's elements. Parts may be merged in any order.
template <class T, Folding kHow>
struct Fold {
  static constexpr bool kGivesIndex = kHow == Folding::kArgMin || kHow == Folding::kArgMax;

  T value{};
  int64_t index = -1;  // of the extreme; -1 while there is no element yet

  RP_INLINE void merge(const Fold& other, bool last_index) {
    if (other.index < 0) return;
    if (index < 0) {
      *this = other;
    } else if constexpr (kGivesIndex) {
      if (beats(other.value, value) ||
          (!beats(value, other.value) && (other.index > index) == last_index))
        *this = other;
    } else if constexpr (kHow == Folding::kMin) {
      value = fn::min(value, other.value);
    } else if constexpr (kHow == Folding::kMax) {
      value = fn::max(value, other.value);
    } else {
      value = kHow == Folding::kProduct ? fn::mul(value, other.value) : fn::add(value, other.value);
    }
  }

  RP_INLINE auto result(int64_t count) const {
    if constexpr (kGivesIndex) {
      return index;
    } else {
      return kHow == Folding::kMean ? value / static_cast<T>(count) : value;
    }
  }

  /// NaN beats every number, as in NumPy.
  static RP_INLINE bool beats(T a, T b) {
    return (kHow == Folding::kArgMin ? a < b : a > b) || (fn::is_nan(a) && !fn::is_nan(b));
  }
};

}  // namespace reprise
