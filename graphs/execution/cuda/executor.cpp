#include "graphs/execution/cuda/graph.h"
#include "graphs/execution/cuda/host_copier.h"
#include "ops/primitives/control/device/stop.h"
#include "ops/primitives/cpu.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/growing_memory.h"

namespace reprise::cuda {
namespace {

/// In host memory, where kernels reach them.
struct Flags {
  std::atomic<uint32_t> status, stop;
};

Owned<void*> allocate_flags() {
  Owned<void*> flags = allocate_mapped(sizeof(Flags));
  new (flags) Flags();
  return flags;
}

class CudaExecutor final : public Executor {
 public:
  explicit CudaExecutor(Residency& residency) : residency_(residency) {
    const OnGpu current(residency.device);
    own_ = std::make_unique<Handles>(residency);
    if (!is_exiting()) at_exit_.emplace(exit_token(), [this] { flags().stop = kStopAsked; });
  }

  ~CudaExecutor() override {
    at_exit_.reset();
    const OnGpu current(residency_.device);
    residency_.arena_bytes -= own_->arena.size();
    own_.reset();
  }

  std::unique_ptr<Replay> build(std::shared_ptr<const Plan> plan, size_t node_count,
                                Sizes sizes) override {
    const OnGpu current(residency_.device);
    const ExecutorMemory memory{grow_arena(sizes == Sizes::kAny ? 0 : plan->arena_bytes),
                                as_address(&flags().status), as_address(&flags().stop)};
    const ExecutorResources resources{residency_, own_->libraries, own_->stream, memory};
    std::unique_ptr<Replay> replay;
    retry_broken_captures(
        [&] { replay = std::make_unique<GraphReplay>(resources, plan, node_count, sizes); });
    return replay;
  }

  void resize(Replay& replay, const std::shared_ptr<const Sizing>& sizing) override {
    static_cast<GraphReplay&>(replay).resize(sizing, grow_arena(sizing->arena_bytes));
  }

  void launch(Replay& replay, const Io& io, void* given, Wait when) override {
    const OnGpu current(residency_.device);
    CUstream stream = given != nullptr ? static_cast<CUstream>(given) : own_->stream;
    try {
      own_->copier.copy_in(io.copies_in, stream, when);
      replay.enqueue(io.ports, stream);
      own_->copier.copy_out(io.copies_out, stream, when);
    } catch (...) {  // a part may be running, on memory that the caller now takes back
      if (when != Wait::kOnStream && RP_DRIVER(cuStreamSynchronize)(stream) == CUDA_SUCCESS)
        flags().status = 0;
      throw;
    }
    // The caller's stream may get more work, or be destroyed, before the wait.
    ends_with_event_ = given != nullptr && when != Wait::kOnStream;
    if (ends_with_event_) RP_CUDA(cuEventRecord, own_->done, stream);
  }

  void deliver() override {
    const OnGpu current(residency_.device);
    own_->copier.deliver();
  }

  bool is_done() override {
    const OnGpu current(residency_.device);
    return (ends_with_event_ ? RP_DRIVER(cuEventQuery)(own_->done)
                             : RP_DRIVER(cuStreamQuery)(own_->stream)) != CUDA_ERROR_NOT_READY;
  }

  void wait() override {
    const OnGpu current(residency_.device);
    check(ends_with_event_ ? RP_DRIVER(cuEventSynchronize)(own_->done)
                           : RP_DRIVER(cuStreamSynchronize)(own_->stream),
          "the request");
    const uint32_t status = flags().status.exchange(0);
    require(flags().stop != kStopObeyed, Status::kCancelled, "a loop was cut short");
    if (status != 0)
      throw StepError(static_cast<int>(status / kFaultKinds),
                      describe(static_cast<Fault>(status % kFaultKinds)));
  }

  std::byte* arena() override {
    const std::scoped_lock lock(arena_mutex_);
    return static_cast<std::byte*>(as_pointer(own_->arena.address()));
  }

  void release_arena() override {
    const OnGpu current(residency_.device);
    // Building a graph may have left a library's trial call running.
    RP_CUDA(cuStreamSynchronize, own_->stream);
    residency_.arena_bytes -= own_->arena.size();
    own_->arena.clear();
  }
  void set_stop(bool stop) override {
    if (const ExitGuard guard; guard) flags().stop = stop ? kStopAsked : 0;  // the driver's memory
  }

 private:
  /// Made and destroyed while the context is current.
  struct Handles {
    explicit Handles(const Residency& residency)
        : arena(residency.pool),
          libraries(residency.device, stream),
          copier(residency.device, stream) {}

    GrowingMemory arena;
    Stream stream = make_stream();
    Event done = make_event();
    Owned<void*> flags = allocate_flags();
    Libraries libraries;
    HostCopier copier;
  };

  /// Returns where it now starts.
  CUdeviceptr grow_arena(int64_t bytes) {
    const std::scoped_lock lock(arena_mutex_);
    const size_t before = own_->arena.size();
    if (before == 0 || std::cmp_greater(bytes, before)) {
      const OnGpu current(residency_.device);
      own_->arena.grow_to(std::max<int64_t>(bytes, 1));
      residency_.arena_bytes += own_->arena.size() - before;
      ++residency_.allocations;
    }
    return own_->arena.address();
  }

  Flags& flags() const { return *static_cast<Flags*>(static_cast<void*>(own_->flags)); }

  Residency& residency_;
  std::unique_ptr<Handles> own_;
  std::mutex arena_mutex_;
  bool ends_with_event_ = false;
  /// Ends a loop that exit() would wait for.
  std::optional<std::stop_callback<std::function<void()>>> at_exit_;
};

}  // namespace

}  // namespace reprise::cuda

std::unique_ptr<reprise::Executor> reprise::make_cuda_executor(Residency& residency) {
  return std::make_unique<cuda::CudaExecutor>(residency);
}
