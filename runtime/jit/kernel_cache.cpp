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

std::vector<std::shared_ptr<KernelCache::Entry>> KernelCache::get(std::span<const Wanted> batch,
                                                                  int architecture) {
  std::vector<std::shared_ptr<Entry>> found;
  std::vector<std::unique_lock<std::mutex>> locks;
  std::vector<NamedSource> absent;
  for (const auto& [key, source] : batch) {
    std::unique_lock table_lock(mutex_);
    if (!entries_.contains(key)) entries_.emplace(key, std::make_shared<Entry>());
    Entry& entry = *found.emplace_back(entries_[key]);
    entry.last_asked = ++asks_;
    table_lock.unlock();

    locks.emplace_back(entry.mutex);
    if (!entry.image.empty()) continue;
    entry.entry = text("{}_{}", source->kernel, key.substr(0, 12));
    entry.image = folder_.read(source->kernel, key).value_or("");
    if (entry.image.empty()) absent.push_back({*source, entry.entry});
  }
  if (absent.empty()) return found;
  const std::string image = compile_cubin(absent, files_, architecture);
  for (size_t index = 0; index < batch.size(); ++index) {
    if (!found[index]->image.empty()) continue;
    found[index]->image = image;
    ++compilations_;
    folder_.write(batch[index].source->kernel, batch[index].key, image);
  }
  return found;
}

std::shared_ptr<Cubin> KernelCache::cubin(const KernelSource& source, int architecture) {
  const Wanted wanted{key_of(source, architecture), &source};
  return get({&wanted, 1}, architecture).front();
}

void KernelCache::fill(std::span<const KernelSource* const> sources, int architecture) {
  std::map<std::string, const KernelSource*> by_key;
  for (const KernelSource* source : sources) by_key.emplace(key_of(*source, architecture), source);
  std::vector<Wanted> missing;
  std::vector<std::shared_ptr<Entry>> spared;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, source] : by_key) {
      if (const auto known = entries_.find(key); known != entries_.end()) {
        known->second->last_asked = ++asks_;
        spared.push_back(known->second);
      } else {
        missing.push_back({key, source});
      }
    }
  }
  if (missing.empty()) return;
  evict();
  // NVRTC parses one program at a time, and spends half of that on its own headers. So where there
  // are more kernels than threads, a few share a program.
  constexpr size_t kLargestBatch = 3;
  const size_t most = std::min(1 + (missing.size() - 1) / thread_count(), kLargestBatch);
  std::ranges::stable_sort(missing, {},
                           [](const Wanted& x) { return std::string_view(x.source->file); });
  std::vector<std::span<const Wanted>> batches;
  for (const Wanted& wanted : missing) {
    const bool joins = !batches.empty() && batches.back().size() < most &&
                       batches.back()[0].source->file == wanted.source->file;
    if (!joins) batches.emplace_back(&wanted, 0);
    batches.back() = {batches.back().data(), batches.back().size() + 1};
  }
  std::atomic<size_t> done = 0;
  run_jobs(std::ssize(batches), [&](int64_t index) {
    log(LogLevel::kProgress, "kernels: {} of {}", done += get(batches[index], architecture).size(),
        missing.size());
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
