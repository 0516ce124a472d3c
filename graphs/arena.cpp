#include "graphs/arena.h"

#include <algorithm>

#include "ops/ir/size.h"

namespace reprise {
namespace {

int64_t padded(int64_t bytes) {
  return round_up(std::max<int64_t>(bytes, 1), ArenaLayout::kAlignment);
}

}  // namespace

ArenaLayout::Allocation ArenaLayout::place(int buffer, int64_t bytes) {
  bytes = padded(bytes);
  Allocation place{take(bytes)};
  const int64_t end = place.offset + bytes;
  size_ = std::max(size_, end);

  split_at(place.offset);
  split_at(end);
  for (auto old = last_occupants_.lower_bound(place.offset);
       old != last_occupants_.end() && old->first < end; old = last_occupants_.erase(old)) {
    place.evicted.push_back(old->second.buffer);
  }
  last_occupants_[place.offset] = {end, buffer};
  return place;
}

// Buffers that live together may be many, but the lengths of the gaps between them are few.
int64_t ArenaLayout::take(int64_t bytes) {
  int64_t begin = taken_.empty() ? 0 : taken_.rbegin()->second;
  for (auto fit = gaps_.lower_bound(bytes); fit != gaps_.end(); ++fit)
    begin = std::min(begin, *fit->second.begin());
  if (const auto next = taken_.lower_bound(begin); next != taken_.end()) {
    remove_gap(begin, next->first);
    add_gap(begin + bytes, next->first);
  }
  taken_[begin] = begin + bytes;
  return begin;
}

void ArenaLayout::free(int64_t offset) {
  const auto freed = taken_.find(offset);
  if (freed == taken_.end()) return;
  const int64_t begin = freed == taken_.begin() ? 0 : std::prev(freed)->second;
  remove_gap(begin, offset);
  if (const auto next = std::next(freed); next != taken_.end()) {
    remove_gap(freed->second, next->first);
    add_gap(begin, next->first);
  }
  taken_.erase(freed);
}

void ArenaLayout::add_gap(int64_t begin, int64_t end) {
  if (begin < end) gaps_[end - begin].insert(begin);
}

void ArenaLayout::remove_gap(int64_t begin, int64_t end) {
  if (begin == end) return;
  std::set<int64_t>& alike = gaps_[end - begin];
  alike.erase(begin);
  if (alike.empty()) gaps_.erase(end - begin);
}

void ArenaLayout::split_at(int64_t offset) {
  const auto after = last_occupants_.lower_bound(offset);
  if (after == last_occupants_.begin()) return;
  Occupant& before = std::prev(after)->second;
  if (before.end <= offset) return;
  last_occupants_[offset] = before;
  before.end = offset;
}

int64_t stack_buffers(std::span<const Lifetime> lifetimes, std::span<const int64_t> bytes,
                      std::span<int64_t> offsets) {
  if (lifetimes.empty()) return 0;
  Dims heights(std::ranges::max(lifetimes, {}, &Lifetime::last_step).last_step + 1);  // by step
  for (const auto& [buffer, first_step, last_step] : lifetimes) {
    const std::span during(heights.begin() + first_step, heights.begin() + last_step + 1);
    offsets[buffer] = std::ranges::max(during);
    std::ranges::fill(during, offsets[buffer] + padded(bytes[buffer]));
  }
  return std::ranges::max(heights);
}

}  // namespace reprise
