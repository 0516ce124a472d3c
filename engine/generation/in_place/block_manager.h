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

    BlockManager* manager_ = nullptr;
    int64_t root_ = 0, length_ = 0;
    std::vector<int> blocks_;
  };

  enum class Need {
    kSpare,  // it leaves a tenth of the free memory alone
    kAny,
  };

  BlockManager(Residency& residency, int64_t block_bytes)
      : residency_(residency), block_bytes_(block_bytes) {}

  /// The longest known prefix of `tokens`. Only sequences of one `family` share blocks.
  Lease match(int64_t family, std::span<const int32_t> tokens);
  /// Lets the lease write from its length up to `length`. Returns false if there is no room, but
  /// with Need::kAny fails with kOutOfMemory.
  bool reserve(Lease& lease, int64_t length, Need need);
  /// Says that the blocks hold `tokens`, and gives back the rest. The lease must reserve again
  /// before it writes.
  void commit(Lease& lease, std::span<const int32_t> tokens);

  int64_t held_bytes() const { return std::ssize(held_) * block_bytes_; }
  int64_t allocated_bytes() const { return std::ssize(blocks_) * block_bytes_; }

  /// Frees all memory, and takes less from now on. There must be no lease.
  void shrink();
  void allow_growth() { most_blocks_ = INT64_MAX; }

 private:
  struct Key {
    int64_t parent;  // a block, or below 0 the root of a family
    std::vector<int32_t> tokens;

    auto operator<=>(const Key&) const = default;
  };
  using Index = std::map<Key, int>;

  struct Block {
    std::byte* address;
    int users = 0;
    /// Without one it is free, or one lease's own.
    std::optional<Index::iterator> entry;
    std::list<int>::iterator place;  // in one of the three lists
  };

  /// The child of `parent` that shares the most with the start of `tokens`, and how many.
  std::pair<int, int64_t> best_child(int64_t parent, std::span<const int32_t> tokens) const;
  int hold(int block);
  void release(int block) noexcept;
  void unlist(int block);
  std::optional<int> take(Need need);
  int64_t spare_blocks() const;
  void add_slab(int64_t blocks);

  Residency& residency_;
  int64_t block_bytes_, most_blocks_ = INT64_MAX, most_held_ = 0;
  std::vector<std::shared_ptr<std::byte>> slabs_;
  std::vector<Block> blocks_;
  Index index_;
  /// An idle block comes after its idle children, so the first never has a child.
  std::list<int> free_, idle_, held_;
};

}  // namespace reprise
