// The order of a sort, for both the host compiler and NVRTC.
#pragma once

#include "ops/primitives/map/device/functions.h"

namespace reprise {

/// An unsigned Key that orders as `x` does, with both zeros equal and NaN last. An integer must fit
/// in it, as a signed number if T is signed.
template <class Key, class T>
RP_INLINE Key sort_key(T x, bool descending) {
  constexpr Key kSignBit = Key(1) << (sizeof(Key) * 8 - 1);
  Key key = 0;
  if constexpr (kIsFloat<T>) {
    key = x == 0 ? 0 : bits_as<Key>(x);
    key = fn::is_nan(x) ? ~Key(0) : (key & kSignBit) != 0 ? ~key : key | kSignBit;
  } else {
    key = kSame<T, int64_t> ? Key(x) ^ kSignBit : Key(x);
  }
  return descending ? ~key : key;
}

/// No two items of a row are equal, so any way to sort them is stable.
template <class Key>
struct alignas(2 * sizeof(Key)) SortItem {
  Key key, position;

  RP_INLINE bool operator<(const SortItem& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

}  // namespace reprise
