#pragma once

#include <list>
#include <map>

#include "graphs/execution/residency.h"

namespace reprise {

/// How many bytes a cache may have that has `held` now: 90% of those and of what is free.
int64_t most_for_cache(const Residency& residency, int64_t held);

/// The paged KV cache. It finds a block by its tokens and the block before it, so sequences share
/// their common prefix, and one that is not running holds nothing: its blocks are idle until it
/// comes back, or until they are the least recently used.
///
/// Layers with a sliding window have a second manager, whose leases let go of old blocks. It finds
/// a block by the one before it in the first manager.
class BlockManager {
 public:
  static constexpr int64_t kBlockTokens = CachedAttention::kBlockTokens;

  /// A sequence's hold on its blocks.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept { *this = std::move(other); }
    Lease& operator=(Lease&& other) noexcept;
    ~Lease();

    /// The positions that were computed when it was matched or committed.
    int64_t length() const { return length_; }
    int64_t capacity() const { return std::ssize(blocks_) * kBlockTokens; }
    void list_addresses(std::vector<std::byte*>& table) const;

   private:
    friend class BlockManager;

    /// What the block at this place is listed under.
    int64_t parent_of(int64_t place) const;

    BlockManager* manager_ = nullptr;
    int64_t root_ = 0, length_ = 0;
    int64_t dropped_ = 0;  // the first of the blocks, which it no longer holds
    std::vector<int> blocks_;
  };

  enum class Need {
    kSpare,  // it leaves a tenth of the free memory alone
    kAny,
  };

  BlockManager(Residency& residency, int64_t block_bytes, int64_t window = 0)
      : residency_(residency), block_bytes_(block_bytes), window_(window) {}

  int64_t window() const { return window_; }
  bool slides() const { return window_ > 0; }
  /// The longest known prefix of `tokens`. Only sequences of one `family` share blocks.
  Lease match(int64_t family, std::span<const int32_t> tokens);
  /// The longest prefix of what `whole` has matched whose window is known.
  Lease match_window(const Lease& whole, std::span<const int32_t> tokens);
  /// Lets the lease write from its length up to `length`. Returns false if there is no room, but
  /// with Need::kAny fails with kOutOfMemory.
  bool reserve(Lease& lease, int64_t length, Need need);
  /// Says that the blocks hold `tokens`, and gives back the rest. The lease must reserve again
  /// before it writes. `whole` is the lease itself, or for a window the first manager's.
  void commit(Lease& lease, const Lease& whole, std::span<const int32_t> tokens);

  int64_t held_bytes() const { return std::ssize(held_) * block_bytes_; }
  int64_t allocated_bytes() const { return std::ssize(blocks_) * block_bytes_; }

  /// Frees all memory, and takes less from now on. There must be no lease.
  void shrink();
  void allow_growth() { most_blocks_ = INT64_MAX; }

 private:
  struct Key {
    int64_t parent;  // a block's serial, or below 0 the root of a family
    std::vector<int32_t> tokens;

    auto operator<=>(const Key&) const = default;
  };
  using Index = std::map<Key, int>;

  struct Block {
    std::byte* address;
    int users = 0;
    int64_t serial = 0;  // of its entry; none is used twice
    /// Without one it is free, or one lease's own.
    std::optional<Index::iterator> entry;
    std::list<int>* list;
    std::list<int>::iterator place;
  };

  /// The child of `parent` that shares the most with the start of `tokens`, and how many.
  std::pair<int, int64_t> best_child(int64_t parent, std::span<const int32_t> tokens) const;
  /// The place of the first block that the position after `length` attends to.
  int64_t first_seen(int64_t length) const;
  int hold(int block);
  void release(int block, bool has_slid = false) noexcept;
  void move(int block, std::list<int>& list) noexcept;
  void evict(int block);
  void unlist(int block);
  std::optional<int> take(Need need);
  int64_t spare_blocks() const;
  void add_slab(int64_t blocks);

  Residency& residency_;
  int64_t block_bytes_, window_, most_blocks_ = INT64_MAX, most_held_ = 0, serials_ = 0;
  std::vector<std::shared_ptr<std::byte>> slabs_;
  std::vector<Block> blocks_;
  Index index_;
  /// An idle block comes after its idle children, so the first never has a child.
  std::list<int> free_, idle_, held_;
  /// Idle blocks that have left a window. They go before any sequence's last window does.
  std::list<int> slid_;
};

}  // namespace reprise
