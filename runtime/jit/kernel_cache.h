#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/jit/cubin_folder.h"
#include "runtime/jit/kernel_source.h"

namespace reprise {

struct Cubin {
  std::string image;  // it may hold other kernels too
  std::string entry;
  /// What a device has made of the image, which thus ends with it.
  std::shared_ptr<void> loaded;
  std::mutex mutex;  // held while either is made
};

/// Cubins by the hash of all their source, in memory and on disk. It keeps those that anyone else
/// holds, and the `most_idle` others that were asked for last. Thread-safe.
class KernelCache {
 public:
  static constexpr size_t kMostIdle = 256;

  /// An empty `folder` keeps nothing on disk.
  KernelCache(const std::string& folder, std::span<const SourceFile> files,
              size_t most_idle = kMostIdle);

  /// `architecture` is 90 for sm_90.
  std::shared_ptr<Cubin> cubin(const KernelSource& source, int architecture);
  /// Gets each of these, in parallel. If any is new, others are evicted.
  void fill(std::span<const KernelSource* const> sources, int architecture);
  uint64_t compilations() const { return compilations_; }

 private:
  struct Entry : Cubin {
    uint64_t last_asked = 0;  // guarded by the cache
  };
  struct Wanted {
    std::string key;
    const KernelSource* source;
  };
  std::string key_of(const KernelSource& source, int architecture) const;
  /// They must be of one file, and in the order of their keys.
  std::vector<std::shared_ptr<Entry>> get(std::span<const Wanted> batch, int architecture);
  void evict();

  CubinFolder folder_;
  std::span<const SourceFile> files_;
  std::string files_hash_;
  size_t most_idle_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Entry>> entries_;
  uint64_t asks_ = 0;
  std::atomic<uint64_t> compilations_ = 0;
};

}  // namespace reprise
