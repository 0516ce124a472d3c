// A GPU's memory as ONNX Runtime sees it. Its CPU package has no CUDA code of its own.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "provider/boundary.h"

namespace reprise::provider {

inline constexpr uint32_t kNvidia = 0x10DE;  // its PCI vendor id

/// Spelt as CUDAExecutionProvider's, so that a tensor which is bound as "cuda" needs no copy.
Ort::MemoryInfo gpu_memory_info(int ordinal);
rp_device* gpu(int ordinal);
/// A tensor between two providers may lie on the host, though ONNX Runtime has "copied" it for us.
rp_memory memory_of(const OrtValue* value);
/// Waits for a cudaStream_t; null is the default stream. Does nothing for the CPU device.
void synchronize(rp_device* device, void* stream);

/// How many runs a session has in progress. Its tensors may outlive it.
using RunCount = std::shared_ptr<std::atomic<int>>;

class Allocator : public OrtAllocator {
 public:
  Allocator(int ordinal, RunCount runs);

 private:
  struct Block {
    Handle<rp_array> array;
    size_t bytes;
    void* stream;  // another provider's, or null
  };

  Handle<rp_array> take(size_t bytes);
  void* allocate(size_t bytes, OrtSyncStream* stream) noexcept;
  void free(void* data) noexcept;

  int ordinal_;
  RunCount runs_;
  Ort::MemoryInfo info_;
  std::mutex mutex_;
  std::map<void*, Block> blocks_;
  /// Small arrays by size, for the next request. The pool would wait for the device each time.
  std::multimap<size_t, Handle<rp_array>> idle_;
};

/// It lasts as long as the process.
OrtDataTransferImpl* data_transfer();

}  // namespace reprise::provider
