// What each generation of NVIDIA's cards offers. No other code compares architecture numbers.
#pragma once

#include <cstdint>

namespace reprise {

struct ArchSpec {
  int architecture = 0;      // 90 for sm_90; 0 for the CPU device
  int multiprocessors = 0;   // of a typical card, unless a real one has been asked
  int64_t shared_bytes = 0;  // the most for one block
  bool has_pdl = false;      // programmatic dependent launch
  bool has_clusters = false;
  bool has_wgmma = false;  // every card has mma.sync
  bool has_tma = false;
  bool has_fp8 = false;  // in its tensor cores; every card has int8

  bool is_supported() const { return shared_bytes > 0; }

  /// Each block on a multiprocessor also costs 1 KiB.
  int64_t shared_bytes_for(int blocks) const { return (shared_bytes + 1024) / blocks - 1024; }
  /// The least with which no two blocks fit on a multiprocessor. It is allocated in units of 128.
  int64_t spread_bytes() const { return shared_bytes_for(2) + 128; }
  /// How many blocks or warps each of `items` can have, with `resident` of them on a multiprocessor
  /// and all running at once. It is a power of two from `least` to `most`.
  int64_t share_for(int64_t items, int64_t resident, int64_t least, int64_t most) const;
  /// This card, kept to what `other` can do as well.
  ArchSpec within(const ArchSpec& other) const;
  /// This card, kept to the instructions of the oldest one.
  ArchSpec portable() const;
};

constexpr int kOldestArchitecture = 80;

/// A card with no row of its own gets the least that its generation offers. One before
/// kOldestArchitecture gets nothing.
ArchSpec arch_spec(int architecture);

}  // namespace reprise
