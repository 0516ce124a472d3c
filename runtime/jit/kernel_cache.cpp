#include "runtime/jit/kernel_cache.h"

#include <algorithm>
#include <map>

#include "runtime/files/sealed_file.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"
#include "runtime/support/threads.h"

namespace reprise {

KernelCache::KernelCache(const std::string& folder, std::span<const SourceFile> files,
                         size_t most_idle)
    : folder_(folder), files_(files), most_idle_(most_idle) {
  std::string all;
  for (const SourceFile& file : files) all.append(file.name).append(file.contents);
  files_hash_ = content_hash(all);
}

// NVRTC's version is left out: any CUDA 13 cubin loads on any CUDA 13 driver, and a full cache then
// spares opening the library.
std::string KernelCache::key_of(const KernelSource& source, int architecture) const {
  return content_hash(
      text("cuda13 sm_{} {} {}\n{}", architecture, files_hash_, source.file, source.generated));
}

std::shared_ptr<Cubin> KernelCache::cubin(const KernelSource& source, int architecture) {
  const std::string key = key_of(source, architecture);
  std::unique_lock table_lock(mutex_);
  if (!entries_.contains(key)) entries_.emplace(key, std::make_shared<Entry>());
  std::shared_ptr<Entry> entry = entries_[key];
  entry->last_asked = ++asks_;
  table_lock.unlock();

  const std::scoped_lock entry_lock(entry->mutex);
  if (entry->image.empty()) entry->image = folder_.read(source.entry, key).value_or("");
  if (entry->image.empty()) {
    entry->image = compile_cubin(source, files_, architecture);
    ++compilations_;
    folder_.write(source.entry, key, entry->image);
  }
  return entry;
}

void KernelCache::fill(std::span<const KernelSource* const> sources, int architecture) {
  std::map<std::string, const KernelSource*> by_key;
  for (const KernelSource* source : sources) by_key.emplace(key_of(*source, architecture), source);
  std::vector<const KernelSource*> missing;
  std::vector<std::shared_ptr<Entry>> spared;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, source] : by_key) {
      if (const auto known = entries_.find(key); known != entries_.end()) {
        known->second->last_asked = ++asks_;
        spared.push_back(known->second);
      } else {
        missing.push_back(source);
      }
    }
  }
  if (missing.empty()) return;
  evict();
  std::atomic<int> done = 0;
  run_jobs(std::ssize(missing), [&](int64_t index) {
    cubin(*missing[index], architecture);
    log(LogLevel::kProgress, "kernels: {} of {}", ++done, missing.size());
  });
}

void KernelCache::evict() {
  std::vector<std::shared_ptr<Entry>> evicted;  // they outlast the lock, since unloading may wait
  const std::scoped_lock lock(mutex_);
  std::vector<decltype(entries_)::iterator> idle;
  for (auto known = entries_.begin(); known != entries_.end(); ++known) {
    if (known->second.use_count() == 1) idle.push_back(known);
  }
  std::ranges::sort(idle, std::greater(), [](auto known) { return known->second->last_asked; });
  for (size_t index = most_idle_; index < idle.size(); ++index) {
    evicted.push_back(idle[index]->second);
    entries_.erase(idle[index]);
  }
}

}  // namespace reprise
