#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "runtime/devices/stream.h"

namespace reprise {

/// The values are those of rp_memory_kind.
enum class MemoryKind { kDevice, kPinned, kManaged };

struct PoolOptions {
  MemoryKind kind = MemoryKind::kDevice;
  uint64_t limit = 0;  // on the bytes in use; 0 for none
  std::optional<int> numa_node;
  /// Without this, each allocation goes to the system and blocks, and nothing is held in reserve.
  bool keeps_memory = true;
};

/// A source of memory, with a limit and statistics. Thread-safe.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  /// Memory that goes back when this is destroyed.
  struct Block {
    explicit Block(std::shared_ptr<Pool> pool) : pool(std::move(pool)) {}
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block();

    std::shared_ptr<Pool> pool;
    std::byte* data = nullptr;
    uint64_t bytes = 0;
    /// The block is free once this stream's work is done. Without one, nothing may be using it.
    std::shared_ptr<Stream> last_user;
  };

  Pool(Device& device, const PoolOptions& options) : device(device), options(options) {}
  virtual ~Pool() = default;

  /// Usable in the order of `stream`, or at once if that is null. Fails with kOutOfMemory.
  std::shared_ptr<Block> allocate(uint64_t bytes, Stream* stream);
  std::shared_ptr<std::byte> allocate(uint64_t bytes);
  /// While the result lives, memory that has to come from elsewhere counts as this pool's.
  KeepAlive charge(uint64_t bytes);

  virtual void trim(uint64_t /*keep_bytes*/) {}
  uint64_t used_bytes() const { return used_; }
  uint64_t peak_bytes() const { return peak_; }
  uint64_t reserved_bytes() const { return held_bytes().value_or(used_ - charged_) + charged_; }
  uint64_t allocations() const { return allocations_; }

  Device& device;
  const PoolOptions options;

 private:
  virtual std::byte* take(uint64_t bytes, Stream* stream) = 0;
  virtual void give_back(std::byte* data, Stream* stream) noexcept = 0;
  /// Nothing if it holds only what is in use.
  virtual std::optional<uint64_t> held_bytes() const { return std::nullopt; }
  std::shared_ptr<Block> count(uint64_t bytes, const std::function<std::byte*()>& get);

  std::atomic<uint64_t> used_ = 0, peak_ = 0, charged_ = 0, allocations_ = 0;
};

}  // namespace reprise
