#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "runtime/devices/pool.h"
#include "runtime/devices/stream.h"
#include "runtime/jit/arch.h"

namespace reprise {

/// The values are those of rp_property.
enum class Property {
  kArchitecture,
  kMultiprocessors,
  kTotalBytes,
  kUsedBytes,
  kL2Bytes,
  kSharedBytesPerBlock,
  kThreadsPerBlock,
  kNumaNode,
};

/// The CPU or one GPU, as the whole process shares it. It is never destroyed. Thread-safe.
class Device {
 public:
  static Device& cpu();
  /// Fails with kNoDevice.
  static Device& gpu(int ordinal);
  /// 0 if there is no driver.
  static int gpu_count();

  virtual ~Device() = default;

  bool is_cpu() const { return ordinal < 0; }
  virtual int64_t property(Property which) const = 0;
  /// Nothing for an address that this device cannot reach.
  virtual std::optional<MemoryKind> memory_kind(const void* address) const = 0;
  /// Between any two of host and device memory. Blocks.
  virtual void copy(void* to, const void* from, size_t bytes) const = 0;

  virtual std::shared_ptr<Stream> make_stream(int priority) = 0;
  virtual std::shared_ptr<Stream> wrap_stream(void* native) = 0;
  virtual std::shared_ptr<Event> make_event(bool timed) = 0;
  virtual std::shared_ptr<Pool> make_pool(const PoolOptions& options) = 0;

  Pool& default_pool();
  /// The one that CUDA code uses when it names none.
  Stream& default_stream();
  /// For a call that blocks. No other call has it until it is given back.
  std::shared_ptr<Stream> borrow_stream();
  void give_back(std::shared_ptr<Stream> stream);

  int ordinal = -1;
  std::string label;  // cpu, or cuda:N
  std::string name;   // the hardware's own
  ArchSpec spec;      // all zero for the CPU

 private:
  std::once_flag pool_made_, stream_made_;
  std::shared_ptr<Pool> default_pool_;
  std::shared_ptr<Stream> default_stream_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Stream>> spare_streams_;
};

inline const std::string& to_string(const Device& device) { return device.label; }

}  // namespace reprise
