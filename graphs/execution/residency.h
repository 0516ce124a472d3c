#pragma once

#include <unordered_map>

#include "graphs/plan.h"
#include "runtime/devices/device.h"
#include "runtime/files/files.h"
#include "runtime/jit/kernel_cache.h"

namespace reprise {

/// What one model holds on a device: its weights, its kernels, and the pool that pays for all its
/// memory. Thread-safe.
class Residency {
 public:
  Residency(std::shared_ptr<Pool> pool, Target target, const std::string& cache_dir,
            std::span<const MappedFile> mapped_files);

  /// Compiles the plan's kernels and uploads its constants, where that has not been done.
  void load(const Plan& plan, const Plan* also_compiled = nullptr);
  /// Null for a constant that no loaded plan reads.
  std::byte* address_of(const Constant& constant);
  /// Frees the constants that no program reads any more.
  void release_constants();

  Device& device;
  const std::shared_ptr<Pool> pool;
  /// What plans may use of the device.
  const Target target;
  /// What constants may point into. Work that reads one of these after it has changed fails.
  const std::span<const MappedFile> mapped_files;
  KernelCache kernels;
  std::atomic<uint64_t> allocations = 0, weight_bytes = 0, arena_bytes = 0;

 private:
  struct Weight {
    std::weak_ptr<const Constant> constant;
    std::shared_ptr<std::byte> memory;
    int64_t bytes;
  };

  bool holds(const ConstantPtr& constant);
  void add(const ConstantPtr& constant, std::shared_ptr<std::byte> memory, int64_t bytes);
  void keep_on_host(const ConstantPtr& constant);
  void upload(std::vector<ConstantPtr> constants);

  std::mutex loading_mutex_, mutex_;
  std::unordered_map<int64_t, Weight> weights_;  // by a constant's id
};

}  // namespace reprise
