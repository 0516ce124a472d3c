#include "engine/generation/in_place/state_cache.h"

#include <algorithm>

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

void StateCache::reserve(Lease& lease) {
  if (!is_needed() || (lease && lease->tokens.empty())) return;
  if (lease.use_count() == 2) {  // with the list's
    known_.remove(lease);
    lease->tokens.clear();
    return;
  }
  auto own = std::make_shared<State>(residency_.pool->allocate(bytes_));
  if (lease) residency_.device.copy(own->memory.get(), lease->memory.get(), bytes_);
  lease = std::move(own);
}

void StateCache::commit(const Lease& lease, int64_t family, std::span<const int32_t> tokens) {
  if (!lease || tokens.empty()) return;
  lease->family = family;
  lease->tokens.assign(tokens.begin(), tokens.end());
  known_.remove(lease);
  known_.push_front(lease);

  // As many may be idle as have been in use at once.
  constexpr int64_t kLeastIdle = 8;
  const auto is_held = [](const Lease& state) { return state.use_count() > 1; };
  most_held_ = std::max(most_held_, std::ranges::count_if(known_, is_held));
  int64_t idle = 0;
  known_.remove_if([&](const Lease& state) {
    return !is_held(state) && ++idle > std::max(kLeastIdle, most_held_);
  });
}

}  // namespace reprise
