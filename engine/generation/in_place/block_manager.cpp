#include "engine/generation/in_place/block_manager.h"

#include <algorithm>
#include <bit>

#include "runtime/support/error.h"

namespace reprise {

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
  blocks_.swap(other.blocks_);
  return *this;
}

BlockManager::Lease::~Lease() {
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) manager_->release(*block);
}

void BlockManager::Lease::list_addresses(std::vector<std::byte*>& table) const {
  for (const int block : blocks_) table.push_back(manager_->blocks_[block].address);
}

int BlockManager::hold(int block) {
  Block& state = blocks_[block];
  if (state.users++ == 0) held_.splice(held_.end(), state.entry ? idle_ : free_, state.place);
  most_held_ = std::max(most_held_, std::ssize(held_));
  return block;
}

void BlockManager::release(int block) noexcept {
  Block& state = blocks_[block];
  std::list<int>& list = state.entry ? idle_ : free_;
  if (--state.users == 0) list.splice(list.end(), held_, state.place);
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
  for (int64_t parent = lease.root_; lease.length_ == lease.capacity();) {
    const int64_t count = std::min(kBlockTokens, std::ssize(tokens) - lease.length_);
    const auto [block, common] = best_child(parent, tokens.subspan(lease.length_, count));
    if (common == 0) break;
    parent = lease.blocks_.emplace_back(hold(block));
    lease.length_ += common;
  }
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

void BlockManager::commit(Lease& lease, std::span<const int32_t> tokens) {
  const int64_t length = std::ssize(tokens);
  for (; lease.capacity() >= length + kBlockTokens; lease.blocks_.pop_back())
    release(lease.blocks_.back());
  for (int64_t at = lease.length_ / kBlockTokens; at < std::ssize(lease.blocks_); ++at) {
    const int64_t parent = at == 0 ? lease.root_ : lease.blocks_[at - 1];
    const auto own =
        tokens.subspan(at * kBlockTokens, std::min(kBlockTokens, length - at * kBlockTokens));
    int& block = lease.blocks_[at];
    if (const auto [twin, common] = best_child(parent, own); common == std::ssize(own)) {
      release(std::exchange(block, hold(twin)));
    } else {
      blocks_[block].entry =
          index_.emplace(Key{parent, std::vector(own.begin(), own.end())}, block).first;
    }
  }
  lease.length_ = length;
}

std::optional<int> BlockManager::take(Need need) {
  // Idle blocks may take this many positions, or as many as have been in use at once.
  constexpr int64_t kIdleTokens = 32768;
  constexpr int64_t kLeastSlabBytes = 2 << 20;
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
  if (free_.empty() && !idle_.empty()) {
    unlist(idle_.front());
    free_.splice(free_.end(), idle_, idle_.begin());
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
    blocks_.push_back({.address = address, .place = place});
  }
  free_.splice(free_.end(), added);
  ++residency_.allocations;
}

void BlockManager::shrink() {
  most_blocks_ = std::ssize(blocks_) * 3 / 4;
  index_.clear();
  free_.clear();
  idle_.clear();
  blocks_.clear();
  slabs_.clear();
}

}  // namespace reprise
