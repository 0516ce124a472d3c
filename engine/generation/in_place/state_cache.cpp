#include "engine/generation/in_place/state_cache.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {

StateCache::Lease StateCache::match(int64_t family, std::span<const int32_t> tokens) const {
  Lease best;
  for (const Lease& state : known_) {
    const size_t length = state->tokens.size();
    if (state->family != family || length > tokens.size() ||
        (best && length <= best->tokens.size()))
      continue;
    // Sequences differ soonest at their ends.
    if (std::equal(state->tokens.rbegin(), state->tokens.rend(), tokens.first(length).rbegin()))
      best = state;
  }
  return best;
}

std::shared_ptr<std::byte> StateCache::take_memory(BlockManager::Need need) {
  const int64_t held = std::ssize(known_) * bytes_;
  try {
    if (held + bytes_ <= most_for_cache(residency_, held)) return residency_.pool->allocate(bytes_);
  } catch (const Error& error) {
    if (error.status() != Status::kOutOfMemory) throw;
  }
  const auto idle = std::ranges::find(known_.rbegin(), known_.rend(), 1, &Lease::use_count);
  if (idle == known_.rend())
    return need == BlockManager::Need::kAny ? residency_.pool->allocate(bytes_) : nullptr;
  std::shared_ptr<std::byte> memory = std::move((*idle)->memory);
  known_.erase(std::prev(idle.base()));
  return memory;
}

bool StateCache::reserve(Lease& lease, BlockManager::Need need) {
  if (!is_needed() || (lease && lease->tokens.empty())) return true;
  if (lease.use_count() == 2) {  // with the list's
    known_.remove(lease);
    lease->tokens.clear();
    return true;
  }
  auto own = std::make_shared<State>(take_memory(need));
  if (!own->memory) return false;
  if (lease) residency_.device.copy(own->memory.get(), lease->memory.get(), bytes_);
  lease = std::move(own);
  return true;
}

void StateCache::commit(const Lease& lease, const Owner& owner, int64_t family,
                        std::span<const int32_t> tokens) {
  if (!lease || tokens.empty()) return;
  lease->family = family;
  lease->round = round_;
  lease->tokens.assign(tokens.begin(), tokens.end());
  lease->owner = owner;
  known_.remove(lease);
  known_.push_front(lease);
}

void StateCache::end_round() {
  constexpr int kMostOthers = 16;
  ++round_;
  std::map<Owner, int64_t, std::owner_less<>> latest;
  int others = 0;
  for (auto place = known_.begin(); place != known_.end();) {
    const State& state = **place;
    const bool is_current =
        !state.owner.expired() &&
        latest.try_emplace(state.owner, state.round).first->second == state.round;
    place = is_current || ++others <= kMostOthers ? std::next(place) : known_.erase(place);
  }
}

}  // namespace reprise
