#include "runtime/cuda/gpu_stream.h"

#include "runtime/cuda/capture.h"
#include "runtime/devices/lease.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;
using Function = std::function<void()>;

bool is_ready(CUresult result, const char* call) {
  if (result != CUDA_ERROR_NOT_READY) check(result, call);
  return result == CUDA_SUCCESS;
}

/// The driver calls this on a thread where a destructor may not call CUDA.
template <class T>
void delete_later(void* thing) {
  run_later([thing] { delete static_cast<T*>(thing); });
}

void call_once(void* function) {
  call_function(function);
  delete_later<Function>(function);
}

class GpuEvent final : public reprise::Event {
 public:
  GpuEvent(Device& gpu, bool timed)
      : Event(gpu, timed),
        handle_(make_event(timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING)) {}

  void* native() const override { return handle_; }
  bool is_done() override {
    const OnGpu current(device);
    return is_ready(RP_DRIVER(cuEventQuery)(handle_), "cuEventQuery");
  }
  void synchronize() override {
    const OnGpu current(device);
    RP_CUDA(cuEventSynchronize, handle_);
  }
  double seconds_since(const reprise::Event& start) const override {
    const OnGpu current(device);
    float milliseconds = 0;
    const CUresult result = RP_DRIVER(cuEventElapsedTime)(&milliseconds, handle_of(start), handle_);
    require(result != CUDA_ERROR_INVALID_HANDLE, kInvalid,
            "an event that was never recorded has no time");
    check(result, "cuEventElapsedTime");
    return milliseconds / 1e3;
  }

 private:
  cuda::Event handle_;
};

}  // namespace

void order_after(CUstream stream, CUstream other) {
  const cuda::Event event = make_event();
  RP_CUDA(cuEventRecord, event, other);
  RP_CUDA(cuStreamWaitEvent, stream, event, CU_EVENT_WAIT_DEFAULT);
}

void call_function(void* function) {
  try {
    (*static_cast<Function*>(function))();
  } catch (const std::exception& error) {
    log(LogLevel::kWarning, "a stream's work on the host failed: {}", error.what());
  }
}

GpuStream::GpuStream(Device& gpu, CUstream handle, cuda::Stream owned,
                     std::shared_ptr<Recording> recording)
    : Stream(gpu), handle_(handle), owned_(std::move(owned)), recording_(std::move(recording)) {}

bool GpuStream::is_capturing() const {
  if (handle_ == CU_STREAM_LEGACY) return false;
  CUstreamCaptureStatus status{};
  RP_CUDA(cuStreamIsCapturing, handle_, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool GpuStream::captures(NodeKind kind) const {
  if (const std::shared_ptr<Recording> ours = recording()) ours->require_allowed(kind);
  return is_capturing();
}

bool GpuStream::is_done() {
  require(!is_capturing(), kInvalid, "a stream that is being captured cannot be polled");
  const OnGpu current(device);
  return is_ready(RP_DRIVER(cuStreamQuery)(handle_), "cuStreamQuery");
}

void GpuStream::synchronize() {
  require(!is_capturing(), kInvalid, "a stream that is being captured cannot be waited for");
  const OnGpu current(device);
  RP_CUDA(cuStreamSynchronize, handle_);
}

void GpuStream::record(const std::shared_ptr<reprise::Event>& event) {
  const OnGpu current(device);
  const bool is_node = captures(NodeKind::kEventRecord);
  if (is_node) keep(event);
  RP_CUDA(cuEventRecordWithFlags, handle_of(*event), handle_,
          is_node ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT);
}

void GpuStream::wait(const std::shared_ptr<reprise::Event>& event) {
  if (event->device.is_cpu()) return;
  const OnGpu current(device);
  const bool is_node = captures(NodeKind::kEventWait);
  if (is_node) keep(event);
  RP_CUDA(cuStreamWaitEvent, handle_, handle_of(*event),
          is_node ? CU_EVENT_WAIT_EXTERNAL : CU_EVENT_WAIT_DEFAULT);
}

// The driver would answer a wrong pair by breaking the capture.
void GpuStream::wait(reprise::Stream& other) {
  if (other.device.is_cpu()) return;
  const auto graph_of = [](const reprise::Stream& stream) {
    return stream.is_capturing() ? capture_point(handle_of(stream)).graph : nullptr;
  };
  cuda::Event event;
  {
    const OnGpu current(other.device);
    const bool forks = !is_capturing() && !static_cast<GpuStream&>(other).recording();
    require(forks || graph_of(*this) == graph_of(other), kInvalid,
            "a stream cannot wait for another across the edge of a capture");
    event = make_event();
    RP_CUDA(cuEventRecord, event, handle_of(other));
  }
  const OnGpu current(device);
  RP_CUDA(cuStreamWaitEvent, handle_, event, CU_EVENT_WAIT_DEFAULT);
}

void GpuStream::call(Function work) {
  const OnGpu current(device);
  if (captures(NodeKind::kCallback)) {
    const auto function = std::make_shared<Function>(std::move(work));
    keep(function);
    RP_CUDA(cuLaunchHostFunc, handle_, call_function, function.get());
  } else {
    auto function = std::make_unique<Function>(std::move(work));
    RP_CUDA(cuLaunchHostFunc, handle_, call_once, function.get());
    std::ignore = function.release();
  }
}

void GpuStream::copy(void* to, const void* from, size_t bytes) {
  const OnGpu current(device);
  RP_CUDA(cuMemcpyAsync, as_address(to), as_address(from), bytes, handle_);
}

void GpuStream::keep(KeepAlive thing) {
  if (thing == nullptr) return;
  if (const std::shared_ptr<Recording> ours = recording()) return ours->keep(std::move(thing));
  const OnGpu current(device);
  if (is_capturing()) {
    CUgraph graph = capture_point(handle_).graph;
    CUuserObject object = nullptr;
    RP_CUDA(cuUserObjectCreate, &object, new KeepAlive(std::move(thing)), delete_later<KeepAlive>,
            1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    RP_CUDA(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  } else if (!is_done()) {
    const auto reached = std::make_shared<const cuda::Event>(
        make_event(CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC));
    RP_CUDA(cuEventRecord, *reached, handle_);
    run_later([&gpu = device, reached, thing = std::move(thing)]() mutable {
      const OnGpu there(gpu);
      RP_DRIVER(cuEventSynchronize)(*reached);
      thing.reset();
    });
  }
}

void GpuStream::keep_storage(const std::shared_ptr<Storage>& storage) {
  const std::shared_ptr<Recording> ours = recording();
  ours ? ours->keep_storage(storage) : keep(storage);
}

void GpuStream::detach() {
  if (owned_ != nullptr || recording_ || handle_ == CU_STREAM_LEGACY) return;
  const OnGpu current(device);
  owned_ = cuda::make_stream();
  CUstream theirs = handle_;
  const bool is_live = !is_capturing();
  if (is_live) order_after(owned_, theirs);
  handle_ = owned_;
}

std::shared_ptr<reprise::Stream> Gpu::make_stream(int priority) {
  const OnGpu current(*this);
  cuda::Stream stream = cuda::make_stream(priority);
  CUstream handle = stream;
  return std::make_shared<GpuStream>(*this, handle, std::move(stream));
}

std::shared_ptr<reprise::Stream> Gpu::wrap_stream(void* native) {
  CUstream handle = native != nullptr ? static_cast<CUstream>(native) : CU_STREAM_LEGACY;
  require(handle != CU_STREAM_PER_THREAD, kInvalid,
          "cudaStreamPerThread cannot be wrapped, because it is another stream on each thread");
  return std::make_shared<GpuStream>(*this, handle, cuda::Stream());
}

std::shared_ptr<reprise::Event> Gpu::make_event(bool timed) {
  const OnGpu current(*this);
  return std::make_shared<GpuEvent>(*this, timed);
}

}  // namespace reprise::cuda
