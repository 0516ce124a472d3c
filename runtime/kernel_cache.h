#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

namespace reprise {

struct SourceFile {
  const char* name;
  const char* contents;
};

/// A kernel is a file with one entry point, and the header "generated.h" that specialises it.
struct KernelSource {
  std::string file, entry, generated;
};

/// Compiles `source`, which may include any of `files`, with NVRTC. Needs no GPU.
std::string compile_cubin(const KernelSource& source, std::span<const SourceFile> files,
                          int architecture);

/// Cubins by the hash of all their source, in memory and on disk. Thread-safe. A folder that cannot
/// be read or written, or a damaged entry, costs only time.
class KernelCache {
 public:
  /// An empty `folder` keeps nothing on disk.
  KernelCache(std::string folder, std::span<const SourceFile> files);

  /// `architecture` is 90 for sm_90. The reference lasts as long as the cache.
  const std::string& cubin(const KernelSource& source, int architecture);
  /// Gets each of these, in parallel.
  void fill(std::span<const KernelSource* const> sources, int architecture);
  uint64_t compilations() const { return compilations_; }

 private:
  struct Entry {
    std::mutex mutex;
    std::string cubin;
  };
  std::string key_of(const KernelSource& source, int architecture) const;

  std::string folder_;
  std::span<const SourceFile> files_;
  std::string files_hash_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::atomic<uint64_t> compilations_ = 0;
};

}  // namespace reprise
