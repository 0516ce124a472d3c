#pragma once

#include <list>

#include "graphs/execution/residency.h"

namespace reprise {

/// The recurrent states of sequences. One sums up all its tokens and cannot be cut back, so it
/// serves only a sequence that continues them.
class StateCache {
 public:
  struct State {
    std::shared_ptr<std::byte> memory;
    int64_t family = 0;
    /// Empty while one sequence writes it.
    std::vector<int32_t> tokens;
  };
  using Lease = std::shared_ptr<State>;

  StateCache(Residency& residency, int64_t bytes) : residency_(residency), bytes_(bytes) {}

  /// Whether the decoder has any recurrent state.
  bool is_needed() const { return bytes_ > 0; }
  /// The state of the longest known prefix of `tokens`, or null.
  Lease match(int64_t family, std::span<const int32_t> tokens) const;
  /// Lets the lease write. It gets a copy of a state that another lease has too.
  void reserve(Lease& lease);
  /// Says that it holds `tokens`. The lease must reserve again before it writes.
  void commit(const Lease& lease, int64_t family, std::span<const int32_t> tokens);
  void clear() { known_.clear(); }

 private:
  Residency& residency_;
  int64_t bytes_, most_held_ = 0;
  std::list<Lease> known_;  // most recently used first
};

}  // namespace reprise
