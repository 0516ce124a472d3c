#pragma once

#include "engine/generation/in_place/block_manager.h"

namespace reprise {

/// The recurrent states of sequences. One sums up all its tokens and cannot be cut back, so it
/// serves only a sequence that continues them.
class StateCache {
 public:
  /// Stands for a sequence and its forks, and expires with them.
  using Owner = std::weak_ptr<const void>;

  struct State {
    std::shared_ptr<std::byte> memory;
    int64_t family = 0, round = 0;
    /// Empty while one sequence writes it.
    std::vector<int32_t> tokens;
    Owner owner;
  };
  using Lease = std::shared_ptr<State>;

  StateCache(Residency& residency, int64_t bytes) : residency_(residency), bytes_(bytes) {}

  /// Whether the decoder has any recurrent state.
  bool is_needed() const { return bytes_ > 0; }
  /// The state of the longest known prefix of `tokens`, or null.
  Lease match(int64_t family, std::span<const int32_t> tokens) const;
  /// Lets the lease write. It gets a copy of a state that another lease has too. It returns as
  /// BlockManager's does.
  bool reserve(Lease& lease, BlockManager::Need need);
  /// Says that it holds `tokens`. The lease must reserve again before it writes.
  void commit(const Lease& lease, const Owner& owner, int64_t family,
              std::span<const int32_t> tokens);
  /// Keeps the states of each owner's latest round, and a few others.
  void end_round();
  void clear() { known_.clear(); }

 private:
  std::shared_ptr<std::byte> take_memory(BlockManager::Need need);

  Residency& residency_;
  int64_t bytes_, round_ = 0;
  std::list<Lease> known_;  // most recently used first
};

}  // namespace reprise
