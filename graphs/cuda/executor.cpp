#include "graphs/cuda/graph.h"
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
  explicit CudaExecutor(Gpu& gpu) : gpu_(gpu) {
    const Context::Scope scope(gpu.context());
    own_ = std::make_unique<Handles>(gpu.context(), gpu.pool);
    if (!is_exiting()) at_exit_.emplace(exit_token(), [this] { flags().stop = kStopAsked; });
  }

  ~CudaExecutor() override {
    at_exit_.reset();
    const Context::Scope scope(gpu_.context());
    gpu_.counters.arena_bytes -= own_->arena.size();
    own_.reset();
  }

  std::unique_ptr<Replay> build(std::shared_ptr<const Plan> plan, size_t node_count) override {
    const Context::Scope scope(gpu_.context());
    const size_t before = own_->arena.size();
    own_->arena.grow_to(std::max<int64_t>(plan->arena_bytes, 1));
    gpu_.counters.arena_bytes += own_->arena.size() - before;
    gpu_.counters.allocations += own_->arena.size() > before ? 1 : 0;
    const Workplace workplace{gpu_,
                              own_->libraries,
                              own_->stream,
                              own_->arena.address(),
                              as_address(&flags().status),
                              as_address(&flags().stop)};
    std::unique_ptr<Replay> replay;
    retry_broken_captures(
        [&] { replay = std::make_unique<GraphReplay>(workplace, plan, node_count); });
    return replay;
  }

  void begin(void* stream, bool /*blocking*/) override {
    stream_ = stream != nullptr ? static_cast<CUstream>(stream) : own_->stream;
  }

  void copy(void* to, const void* from, size_t bytes) override {
    const Context::Scope scope(gpu_.context());
    RP_CUDA(cuMemcpyAsync, as_address(to), as_address(from), bytes, stream_);
  }

  void launch(Replay& replay, const Ports& ports) override {
    const Context::Scope scope(gpu_.context());
    static_cast<GraphReplay&>(replay).launch(ports, stream_);
  }

  // The caller's stream may get more work, or be destroyed, before the wait.
  void end() override {
    if (is_own_stream()) return;
    const Context::Scope scope(gpu_.context());
    RP_CUDA(cuEventRecord, own_->done, stream_);
  }

  bool is_done() override {
    const Context::Scope scope(gpu_.context());
    return (is_own_stream() ? RP_DRIVER(cuStreamQuery)(stream_)
                            : RP_DRIVER(cuEventQuery)(own_->done)) != CUDA_ERROR_NOT_READY;
  }

  void wait() override {
    const Context::Scope scope(gpu_.context());
    check(is_own_stream() ? RP_DRIVER(cuStreamSynchronize)(stream_)
                          : RP_DRIVER(cuEventSynchronize)(own_->done),
          "the request");
    const uint32_t status = flags().status.exchange(0);
    require(flags().stop != kStopObeyed, Status::kCancelled, "a loop was cut short");
    if (status != 0)
      throw StepError(static_cast<int>(status / kFaultKinds),
                      describe(static_cast<Fault>(status % kFaultKinds)));
  }

  std::byte* arena() override { return static_cast<std::byte*>(as_pointer(own_->arena.address())); }

  void release_arena() override {
    const Context::Scope scope(gpu_.context());
    // Building a graph may have left a library's trial call running.
    RP_CUDA(cuStreamSynchronize, own_->stream);
    gpu_.counters.arena_bytes -= own_->arena.size();
    own_->arena.clear();
  }
  void set_stop(bool stop) override {
    if (const ExitGuard guard; guard) flags().stop = stop ? kStopAsked : 0;  // the driver's memory
  }

 private:
  /// Made and destroyed while the context is current.
  struct Handles {
    Handles(const Context& context, std::shared_ptr<Pool> pool) : arena(context, std::move(pool)) {}

    GrowingMemory arena;
    Stream stream = make_stream();
    Event done = make_event();
    Owned<void*> flags = allocate_flags();
    Libraries libraries{stream};
  };

  Flags& flags() const { return *static_cast<Flags*>(static_cast<void*>(own_->flags)); }
  bool is_own_stream() const { return stream_ == own_->stream; }

  Gpu& gpu_;
  std::unique_ptr<Handles> own_;
  CUstream stream_ = nullptr;
  /// Ends a loop that exit() would wait for.
  std::optional<std::stop_callback<std::function<void()>>> at_exit_;
};

}  // namespace

std::unique_ptr<Executor> Gpu::make_executor() { return std::make_unique<CudaExecutor>(*this); }

}  // namespace reprise::cuda
