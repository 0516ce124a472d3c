#pragma once

#include "engine/generation/stepper.h"

namespace reprise {

/// A sequence as it stood when it was scheduled.
struct Snapshot {
  /// Stands for the sequence, and expires with it. It has no states if there is no encoder.
  std::shared_ptr<const Encoded> source;
  std::vector<int32_t> tokens;
};

/// Lends a stepper's slots to sequences, and knows what each slot holds. A sequence that lost its
/// slot, or whose tokens were changed, is fed what is missing when it is next used.
class Slots {
 public:
  Slots(std::unique_ptr<Stepper> stepper, int count, int64_t rope_switch)
      : stepper_(std::move(stepper)), slots_(count), rope_switch_(rope_switch) {}

  size_t count() const { return slots_.size(); }

  /// A slot for each of at most count() snapshots: its own, or else the one least recently used.
  std::vector<int> assign(std::span<const Snapshot> snapshots);
  /// Feeds the slot the tokens that it lacks. One alone is left for a batch to feed, and the result
  /// says so; otherwise the slot has the logits of the last.
  bool catch_up(int slot, const Snapshot& snapshot);

  /// Writes a row for each snapshot.
  void logits(std::span<const Snapshot> snapshots, std::span<float> rows);
  /// Stepper::run, for slots that have caught up. A job also ends at the RoPE switch.
  void run(std::vector<DecodeJob> jobs, const Stepper::OnToken& on_token);

 private:
  struct Slot {
    std::weak_ptr<const Encoded> owner;
    uint64_t last_used = 0;
    /// Empty where the stepper's slot must be reset.
    std::vector<int32_t> held;
    bool has_logits = false;
  };

  /// Forgets what the slots held if `work` fails.
  void attempt(std::span<const int> slots, const std::function<void()>& work);

  std::unique_ptr<Stepper> stepper_;
  std::vector<Slot> slots_;
  int64_t rope_switch_;
  uint64_t clock_ = 0;
};

}  // namespace reprise
