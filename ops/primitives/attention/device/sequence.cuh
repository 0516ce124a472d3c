// Where one sequence of an attention lies.
#pragma once

#include "ops/device/formula.h"

namespace reprise {

/// In a batch of equal lengths.
template <class Args, bool kPacked>
struct Sequence {
  enum { first_row = 0, first_position = 0 };

  static RP_INLINE void find(const Args& args, int batch) {}
  static constexpr auto queries(const Args& args) { return args.queries; }
  static constexpr auto keys(const Args& args) { return args.keys; }
};

/// Among packed rows. No kernel writes the spans, so they may be read before the wait for inputs.
template <class Args>
struct Sequence<Args, true> {
  int first_row, first_position, length;

  RP_INLINE void find(const Args& args, int batch) {
    const int32_t* span = args.spans + 3 * batch;
    first_row = span[0], first_position = span[1], length = span[2];
  }
  RP_INLINE int queries(const Args& args) const { return length; }
  RP_INLINE int keys(const Args& args) const { return length; }
};

}  // namespace reprise
