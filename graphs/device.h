// What the engine needs of a device. The CPU and CUDA executors implement it.
#pragma once

#include <atomic>

#include "graphs/plan.h"
#include "runtime/devices/pool.h"
#include "runtime/files/files.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/support/error.h"

namespace reprise {

/// The alignment that executors need of a request's buffers.
constexpr uintptr_t kPortAlignment = 16;

/// The addresses on the device of one request's inputs and outputs.
struct Ports {
  std::vector<void*> inputs, outputs;

  bool operator==(const Ports&) const = default;
  void* of(const Buffer& buffer) const {
    return (buffer.kind == Buffer::Kind::kInput ? inputs : outputs)[buffer.port];
  }
};

/// A step found something wrong with the request.
class StepError : public Error {
 public:
  StepError(int step, const std::string& message)
      : Error(Status::kBadRequest, message), step(step) {}
  int step;
};

struct DeviceCounters {
  std::atomic<uint64_t> allocations = 0, weight_bytes = 0, arena_bytes = 0;
};

/// A plan, or the first nodes of one, made ready to run on the executor that built it.
class Replay {
 public:
  virtual ~Replay() = default;
};

/// A runner's part of a device: a stream and an arena. It runs one request at a time.
class Executor {
 public:
  virtual ~Executor() = default;

  /// For the first `node_count` nodes. The plan must have been through Device::prepare.
  virtual std::unique_ptr<Replay> build(std::shared_ptr<const Plan> plan, size_t node_count) = 0;

  /// Opens a request. Its work goes to `stream`, or to the executor's own if that is null. With
  /// `blocking`, the caller promises to wait at once.
  virtual void begin(void* stream, bool blocking) = 0;
  /// Between any two of host and device memory, in order with the request's other work.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void launch(Replay& replay, const Ports& ports) = 0;
  virtual void end() = 0;

  virtual bool is_done() = 0;
  /// Throws what went wrong.
  virtual void wait() = 0;

  /// A build may move it, but earlier replays still use the same memory.
  virtual std::byte* arena() = 0;
  /// Only when no replay is left. The next build takes memory again.
  virtual void release_arena() = 0;
  /// From any thread. While it is set, a GPU cuts its loops short, and the CPU device stops at its
  /// next launch. If either did, wait() fails with kCancelled.
  virtual void set_stop(bool stop) = 0;
};

/// A model's part of a device: its weights and kernels there. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;

  /// Compiles the plan's kernels and uploads its constants, where that has not been done.
  virtual void prepare(const Plan& plan) = 0;
  /// Frees the constants that no program reads any more.
  virtual void release_constants() = 0;
  virtual std::unique_ptr<Executor> make_executor() = 0;

  std::shared_ptr<std::byte> allocate(int64_t bytes) const { return pool->allocate(bytes); }
  /// Between any two of host and device memory. Blocks.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  /// How much more of the device is in use than when it was opened, by any process.
  virtual uint64_t memory_growth() = 0;
  /// The versions that decide which kernel is fastest. Asking opens the libraries.
  virtual std::string software() = 0;

  Target target;
  std::string label;  // cpu, or cuda:N
  std::string name;   // the hardware's own
  DeviceCounters counters;
  /// All its memory comes from this, or is charged to it. Replace it only before any is taken.
  std::shared_ptr<Pool> pool;
  /// What constants may point into. Work that reads one of these after it has changed fails.
  std::span<const MappedFile> mapped_files;
};

/// With `self_check`, launches run in a random order that the plan's edges allow, and each buffer
/// is poisoned after its last reader.
std::unique_ptr<Device> open_cpu_device(bool self_check);
/// Fails with kNoDevice if there is no such GPU, or none that the driver and NVRTC can serve.
std::unique_ptr<Device> open_cuda_device(int ordinal, bool portable, KernelCache& kernels);

}  // namespace reprise
