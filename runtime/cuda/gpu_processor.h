#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/processor.h"

namespace reprise::cuda {

class GpuProcessor final : public Processor {
 public:
  explicit GpuProcessor(int number);

  int64_t property(Property which) const override;
  std::optional<MemoryKind> memory_kind(const void* address) const override;
  std::shared_ptr<reprise::Stream> make_stream(int priority) override;
  std::shared_ptr<reprise::Stream> wrap_stream(void* native) override;
  std::shared_ptr<reprise::Event> make_event(bool timed) override;
  std::shared_ptr<Pool> make_pool(const PoolOptions& options) override;

  const Context context;
};

/// Makes a GPU current on this thread while it lives. The thread may then allocate and wait, even
/// while the host program is capturing some stream.
class [[nodiscard]] OnGpu {
 public:
  explicit OnGpu(const Processor& gpu) : scope_(static_cast<const GpuProcessor&>(gpu).context) {
    RP_DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() { RP_DRIVER(cuThreadExchangeStreamCaptureMode)(&mode_); }

 private:
  Context::Scope scope_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Fails unless `processor` is a GPU, and says that `what` needs one.
void require_gpu(const Processor& processor, std::string_view what);

}  // namespace reprise::cuda
