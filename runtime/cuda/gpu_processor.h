#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/devices/processor.h"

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

/// The scope of a GPU's context.
class [[nodiscard]] OnGpu : Context::Scope {
 public:
  explicit OnGpu(const Processor& gpu) : Scope(static_cast<const GpuProcessor&>(gpu).context) {}
};

/// Fails unless `processor` is a GPU, and says that `what` needs one.
void require_gpu(const Processor& processor, std::string_view what);

}  // namespace reprise::cuda
