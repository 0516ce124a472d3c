#include "graphs/arena.h"

#include "ops/size.h"

namespace reprise {

ArenaLayout::Place ArenaLayout::place(int buffer, int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  bytes = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  Place place{0};
  for (const auto& [begin, end] : taken_) {
    if (begin - place.offset >= bytes) break;
    place.offset = end;
  }
  const int64_t end = place.offset + bytes;
  taken_[place.offset] = end;
  size_ = std::max(size_, end);

  split_at(place.offset);
  split_at(end);
  for (auto old = last_tenants_.lower_bound(place.offset);
       old != last_tenants_.end() && old->first < end; old = last_tenants_.erase(old)) {
    place.evicted.push_back(old->second.buffer);
  }
  last_tenants_[place.offset] = {end, buffer};
  return place;
}

void ArenaLayout::free(int64_t offset) { taken_.erase(offset); }

void ArenaLayout::split_at(int64_t offset) {
  const auto after = last_tenants_.lower_bound(offset);
  if (after == last_tenants_.begin()) return;
  Tenancy& before = std::prev(after)->second;
  if (before.end <= offset) return;
  last_tenants_[offset] = before;
  before.end = offset;
}

}  // namespace reprise
