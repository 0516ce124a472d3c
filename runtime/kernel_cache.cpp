#include "runtime/kernel_cache.h"

#include <map>

#include "runtime/error.h"
#include "runtime/log.h"
#include "runtime/sealed_file.h"
#include "runtime/threads.h"

namespace reprise {
namespace {
constexpr std::string_view kFormat = "reprise-cubin 1";
}

KernelCache::KernelCache(std::string folder, std::span<const SourceFile> files)
    : folder_(std::move(folder)), files_(files) {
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

const std::string& KernelCache::cubin(const KernelSource& source, int architecture) {
  const std::string key = key_of(source, architecture);
  std::unique_lock table_lock(mutex_);
  Entry& entry = entries_[key];
  table_lock.unlock();

  const std::scoped_lock entry_lock(entry.mutex);
  if (!entry.cubin.empty()) return entry.cubin;
  const std::string path = text("{}/kernels/{}-{}.cubin", folder_, source.entry, key);
  const std::string format = text("{} {}", kFormat, key);  // an entry is good under one name only
  if (!folder_.empty()) entry.cubin = read_sealed(path, format).value_or("");
  if (!entry.cubin.empty()) return entry.cubin;
  entry.cubin = compile_cubin(source, files_, architecture);
  ++compilations_;
  try {
    if (!folder_.empty()) write_sealed(path, format, entry.cubin);
  } catch (const Error& error) {
    log(LogLevel::kDebug, "the kernel cache is not written: {}", error.what());
  }
  return entry.cubin;
}

void KernelCache::fill(std::span<const KernelSource* const> sources, int architecture) {
  std::map<std::string, const KernelSource*> by_key;
  for (const KernelSource* source : sources) by_key.emplace(key_of(*source, architecture), source);
  std::vector<const KernelSource*> missing;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, source] : by_key) {
      if (!entries_.contains(key)) missing.push_back(source);
    }
  }
  std::atomic<int> done = 0;
  run_jobs(std::ssize(missing), [&](int64_t index) {
    cubin(*missing[index], architecture);
    log(LogLevel::kProgress, "kernels: {} of {}", ++done, missing.size());
  });
}

}  // namespace reprise
