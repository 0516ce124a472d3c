#include "engine/generation/slots.h"

#include <algorithm>
#include <utility>

namespace reprise {

std::vector<int> Slots::assign(std::span<const Snapshot> snapshots) {
  const auto slot_of = [&](const Snapshot& snapshot) {
    return std::ranges::find(slots_, snapshot.source,
                             [](const Slot& slot) { return slot.owner.lock(); });
  };
  ++clock_;
  for (const Snapshot& snapshot : snapshots) {
    if (const auto own = slot_of(snapshot); own != slots_.end()) own->last_used = clock_;
  }
  std::vector<int> assigned;
  for (const Snapshot& snapshot : snapshots) {
    auto slot = slot_of(snapshot);
    if (slot == slots_.end()) {
      slot = std::ranges::min_element(slots_, {}, [](const Slot& other) {
        return other.owner.expired() ? 0 : other.last_used;
      });
      *slot = {snapshot.source, clock_};
    }
    assigned.push_back(static_cast<int>(slot - slots_.begin()));
  }
  return assigned;
}

void Slots::attempt(std::span<const int> slots, const std::function<void()>& work) {
  try {
    work();
  } catch (const SlotError& error) {
    slots_[error.slot].held.clear();
    throw;
  } catch (...) {
    for (const int slot : slots) slots_[slot].held.clear();
    throw;
  }
}

bool Slots::catch_up(int slot, const Snapshot& snapshot) {
  Slot& state = slots_[slot];
  const std::vector<int32_t>& tokens = snapshot.tokens;
  if (state.has_logits && state.held == tokens) return false;
  // The last token is fed again if only its logits are missing.
  size_t kept = std::min<size_t>(std::ranges::mismatch(tokens, state.held).in1 - tokens.begin(),
                                 tokens.size() - 1);
  // Keys from one side of the RoPE switch are of no use on the other.
  const auto is_long = [&](size_t length) { return std::cmp_greater(length, rope_switch_); };
  if (!is_long(kept) && is_long(std::max(tokens.size(), state.held.size()))) kept = 0;
  const bool is_pending = kept > 0 && kept + 1 == tokens.size();
  attempt({&slot, 1}, [&] {
    if (state.held.empty()) {
      stepper_->reset(slot, snapshot.source->states.count() > 0 ? snapshot.source.get() : nullptr);
    } else if (kept < state.held.size()) {
      stepper_->truncate(slot, static_cast<int64_t>(kept));
    }
    if (!is_pending) stepper_->prefill(slot, std::span(tokens).subspan(kept));
  });
  state.held.assign(tokens.begin(), tokens.end() - (is_pending ? 1 : 0));
  state.has_logits = !is_pending;
  return is_pending;
}

void Slots::logits(std::span<const Snapshot> snapshots, std::span<float> rows) {
  const std::vector<int> assigned = assign(snapshots);
  std::vector<int> behind;
  std::vector<int32_t> pending;
  for (size_t row = 0; row < snapshots.size(); ++row) {
    if (!catch_up(assigned[row], snapshots[row])) continue;
    behind.push_back(assigned[row]);
    pending.push_back(snapshots[row].tokens.back());
  }
  try {
    if (!behind.empty()) stepper_->decode(behind, pending);
  } catch (...) {
    // Nothing tells which of the others took their step.
    for (const int slot : behind) slots_[slot].held.clear();
    throw;
  }
  for (size_t row = 0; row < behind.size(); ++row) {
    slots_[behind[row]].held.push_back(pending[row]);
    slots_[behind[row]].has_logits = true;
  }
  const size_t width = rows.size() / snapshots.size();
  for (size_t row = 0; row < snapshots.size(); ++row)
    stepper_->logits(assigned[row], rows.subspan(row * width, width));
}

void Slots::run(std::vector<DecodeJob> jobs, const Stepper::OnToken& on_token) {
  std::vector<int> involved;
  std::vector<std::optional<int32_t>> pending(slots_.size());
  for (DecodeJob& job : jobs) {
    if (const int64_t room = rope_switch_ + 1 - std::ssize(job.tokens); room > 0)
      job.budget = std::min(job.budget, room);
    involved.push_back(job.slot);
    if (job.is_pending) pending[job.slot] = job.tokens.back();
    slots_[job.slot].has_logits = false;
  }
  attempt(involved, [&] {
    stepper_->run(jobs, [&](int slot, int32_t token) {
      if (const std::optional<int32_t> fed = std::exchange(pending[slot], token))
        slots_[slot].held.push_back(*fed);
      return on_token(slot, token);
    });
  });
}

}  // namespace reprise
