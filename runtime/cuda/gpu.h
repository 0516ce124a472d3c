#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/devices/device.h"

namespace reprise::cuda {

class Gpu final : public Device {
 public:
  explicit Gpu(int number);

  int64_t property(Property which) const override;
  std::optional<MemoryKind> memory_kind(const void* address) const override;
  void copy(void* to, const void* from, size_t bytes) const override;
  std::shared_ptr<reprise::Stream> make_stream(int priority) override;
  std::shared_ptr<reprise::Stream> wrap_stream(void* native) override;
  std::shared_ptr<reprise::Event> make_event(bool timed) override;
  std::shared_ptr<Pool> make_pool(const PoolOptions& options) override;

  const Context context;
};

/// The scope of a GPU's context.
class [[nodiscard]] OnGpu : Context::Scope {
 public:
  explicit OnGpu(const Device& gpu) : Scope(static_cast<const Gpu&>(gpu).context) {}
};

/// Fails unless `device` is a GPU, and says that `what` needs one.
void require_gpu(const Device& device, std::string_view what);

}  // namespace reprise::cuda
