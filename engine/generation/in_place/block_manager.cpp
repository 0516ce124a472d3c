#include "engine/generation/in_place/block_manager.h"

#include <algorithm>
#include <bit>

#include "runtime/support/error.h"

namespace reprise {
namespace {

std::span<const int32_t> of_block(std::span<const int32_t> tokens, int64_t place) {
  const auto rest = tokens.subspan(place * BlockManager::kBlockTokens);
  return rest.first(std::min(BlockManager::kBlockTokens, std::ssize(rest)));
}

}  // namespace

int64_t most_for_cache(const Residency& residency, int64_t held) {
  const Device& device = residency.device;
  const Pool& pool = *residency.pool;
  uint64_t bytes = device.property(Property::kTotalBytes) - device.property(Property::kUsedBytes);
  if (pool.options.limit > 0) bytes = std::min(bytes, pool.options.limit - pool.used_bytes());
  return (held + static_cast<int64_t>(bytes)) / 10 * 9;
}

BlockManager::Lease& BlockManager::Lease::operator=(Lease&& other) noexcept {
  std::swap(manager_, other.manager_);
  std::swap(root_, other.root_);
  std::swap(length_, other.length_);
  std::swap(dropped_, other.dropped_);
  blocks_.swap(other.blocks_);
  return *this;
}

BlockManager::Lease::~Lease() {
  for (; std::ssize(blocks_) > dropped_; blocks_.pop_back()) manager_->release(blocks_.back());
}

void BlockManager::Lease::list_addresses(std::vector<std::byte*>& table) const {
  table.resize(table.size() + dropped_);
  for (const int block : std::span(blocks_).subspan(dropped_))
    table.push_back(manager_->blocks_[block].address);
}

int64_t BlockManager::Lease::parent_of(int64_t place) const {
  return place == 0 ? root_ : manager_->blocks_[blocks_[place - 1]].serial;
}

int64_t BlockManager::first_seen(int64_t length) const {
  return slides() ? std::max<int64_t>(length + 1 - window_, 0) / kBlockTokens : 0;
}

void BlockManager::move(int block, std::list<int>& list) noexcept {
  Block& state = blocks_[block];
  list.splice(list.end(), *std::exchange(state.list, &list), state.place);
}

int BlockManager::hold(int block) {
  if (blocks_[block].users++ == 0) move(block, held_);
  most_held_ = std::max(most_held_, std::ssize(held_));
  return block;
}

void BlockManager::release(int block, bool has_slid) noexcept {
  Block& state = blocks_[block];
  if (--state.users == 0) move(block, !state.entry ? free_ : has_slid ? slid_ : idle_);
}

void BlockManager::evict(int block) {
  unlist(block);
  move(block, free_);
}

void BlockManager::unlist(int block) {
  if (const auto entry = std::exchange(blocks_[block].entry, std::nullopt)) index_.erase(*entry);
}

// In a sorted list, the longest common prefix is with a neighbour.
std::pair<int, int64_t> BlockManager::best_child(int64_t parent,
                                                 std::span<const int32_t> tokens) const {
  std::pair<int, int64_t> best{-1, 0};
  const auto consider = [&](const Index::value_type& entry) {
    const int64_t common = std::ranges::mismatch(tokens, entry.first.tokens).in1 - tokens.begin();
    if (entry.first.parent == parent && common > best.second) best = {entry.second, common};
  };
  const auto next = index_.lower_bound(Key{parent, std::vector(tokens.begin(), tokens.end())});
  if (next != index_.end()) consider(*next);
  if (next != index_.begin()) consider(*std::prev(next));
  return best;
}

BlockManager::Lease BlockManager::match(int64_t family, std::span<const int32_t> tokens) {
  Lease lease;
  lease.manager_ = this;
  lease.root_ = -1 - family;
  lease.blocks_.reserve(ceil_div(std::ssize(tokens), kBlockTokens));
  while (lease.length_ == lease.capacity()) {
    const int64_t place = std::ssize(lease.blocks_);
    const auto [block, common] = best_child(lease.parent_of(place), of_block(tokens, place));
    if (common == 0) break;
    lease.blocks_.push_back(hold(block));
    lease.length_ += common;
  }
  return lease;
}

BlockManager::Lease BlockManager::match_window(const Lease& whole,
                                               std::span<const int32_t> tokens) {
  std::vector<int> found(whole.blocks_.size());
  int64_t length = whole.length_;
  for (int64_t place = std::ssize(found) - 1; place >= first_seen(length); --place) {
    const auto own = of_block(tokens.first(length), place);
    const auto [block, common] = best_child(whole.parent_of(place), own);
    if (common < std::ssize(own)) length = place * kBlockTokens + common;
    found[place] = block;
  }
  found.resize(ceil_div(length, kBlockTokens));
  Lease lease;
  lease.manager_ = this;
  lease.length_ = length;
  lease.dropped_ = first_seen(length);
  lease.blocks_ = std::move(found);
  for (const int block : std::span(lease.blocks_).subspan(lease.dropped_)) hold(block);
  return lease;
}

bool BlockManager::reserve(Lease& lease, int64_t length, Need need) {
  if (const int64_t used = lease.length_ % kBlockTokens; used > 0 && length > lease.length_) {
    int& last = lease.blocks_[lease.length_ / kBlockTokens];
    const auto entry = blocks_[last].entry;
    if (entry && (blocks_[last].users > 1 || std::ssize((*entry)->first.tokens) > used)) {
      const std::optional<int> copy = take(need);  // copy on write
      if (!copy) return false;
      const int shared = std::exchange(last, *copy);
      release(shared);
      residency_.device.copy(blocks_[last].address, blocks_[shared].address, block_bytes_);
    }
    unlist(last);
  }
  while (lease.capacity() < length) {
    lease.blocks_.reserve(std::bit_ceil(lease.blocks_.size() + 1));  // so that none is lost
    const std::optional<int> block = take(need);
    if (!block) return false;
    lease.blocks_.push_back(*block);
  }
  return true;
}

void BlockManager::commit(Lease& lease, const Lease& whole, std::span<const int32_t> tokens) {
  const int64_t length = std::ssize(tokens);
  for (; lease.capacity() >= length + kBlockTokens; lease.blocks_.pop_back())
    release(lease.blocks_.back());
  for (int64_t at = lease.length_ / kBlockTokens; at < std::ssize(lease.blocks_); ++at) {
    const int64_t parent = whole.parent_of(at);
    const auto own = of_block(tokens, at);
    int& block = lease.blocks_[at];
    if (const auto [twin, common] = best_child(parent, own); common == std::ssize(own)) {
      release(std::exchange(block, hold(twin)));
    } else {
      blocks_[block].entry =
          index_.emplace(Key{parent, std::vector(own.begin(), own.end())}, block).first;
      blocks_[block].serial = serials_++;
    }
  }
  lease.length_ = length;
  while (lease.dropped_ < first_seen(length)) release(lease.blocks_[lease.dropped_++], true);
}

std::optional<int> BlockManager::take(Need need) {
  // Idle blocks may take this many positions, or as many as have been in use at once.
  constexpr int64_t kIdleTokens = 32768;
  constexpr int64_t kSlidWindows = 8;
  constexpr int64_t kLeastSlabBytes = 2 << 20;
  if (free_.empty() &&
      std::ssize(slid_) * kBlockTokens > std::min(kSlidWindows * window_, kIdleTokens))
    evict(slid_.front());
  if (free_.empty() && std::ssize(idle_) < std::max(kIdleTokens / kBlockTokens, most_held_)) {
    const int64_t wanted =
        std::max(std::ssize(blocks_) / 8, ceil_div(kLeastSlabBytes, block_bytes_));
    const int64_t spare = std::ssize(blocks_) < most_blocks_ ? spare_blocks() : 0;
    try {
      if (spare > 0) add_slab(std::min(wanted, ceil_div(spare, 4)));
    } catch (const Error& error) {
      if (error.status() != Status::kOutOfMemory) throw;
    }
    if (free_.empty()) most_blocks_ = std::min(most_blocks_, std::ssize(blocks_));
  }
  for (const std::list<int>* list : {&slid_, &idle_}) {
    if (free_.empty() && !list->empty()) evict(list->front());
  }
  if (free_.empty() && need == Need::kAny) with_context("the KV cache", [&] { add_slab(1); });
  return free_.empty() ? std::nullopt : std::optional(hold(free_.front()));
}

int64_t BlockManager::spare_blocks() const {
  const int64_t possible = most_for_cache(residency_, allocated_bytes()) / block_bytes_;
  return std::min(possible, most_blocks_) - std::ssize(blocks_);
}

void BlockManager::add_slab(int64_t blocks) {
  std::shared_ptr<std::byte> slab = residency_.pool->allocate(blocks * block_bytes_);
  std::list<int> added(blocks);
  blocks_.reserve(blocks_.size() + blocks);
  std::byte* address = slabs_.emplace_back(std::move(slab)).get();
  for (auto place = added.begin(); place != added.end(); ++place, address += block_bytes_) {
    *place = static_cast<int>(blocks_.size());
    blocks_.push_back({.address = address, .list = &free_, .place = place});
  }
  free_.splice(free_.end(), added);
  ++residency_.allocations;
}

void BlockManager::shrink() {
  most_blocks_ = std::ssize(blocks_) * 3 / 4;
  index_.clear();
  free_.clear();
  idle_.clear();
  slid_.clear();
  blocks_.clear();
  slabs_.clear();
}

}  // namespace reprise
