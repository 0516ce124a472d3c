#pragma once

#include "graphs/device.h"
#include "graphs/resident_constants.h"
#include "runtime/cuda/driver.h"

namespace reprise::cuda {

/// Keeps its kernel loaded. A graph does not, so whoever owns one holds these beside it.
using Function = std::shared_ptr<std::remove_pointer_t<CUfunction>>;

class Gpu final : public Device {
 public:
  Gpu(int ordinal, bool portable, KernelCache& kernels);

  void prepare(const Plan& plan) override;
  void release_constants() override { constants_.sweep(); }
  std::unique_ptr<Executor> make_executor() override;
  void copy(void* to, const void* from, size_t bytes) override;
  uint64_t memory_growth() override;
  std::string software() override;

  /// These need the context to be current.
  Function function(const KernelLaunch& launch);
  /// 0 for a constant that no prepared plan reads.
  CUdeviceptr address_of(const Constant& constant);

  const Context& context() const { return context_; }

 private:
  void upload(const std::vector<ConstantPtr>& constants);

  const Context& context_;
  KernelCache& cache_;
  int64_t used_at_start_ = 0;
  std::mutex mutex_, upload_mutex_;
  ResidentConstants constants_{counters};
};

}  // namespace reprise::cuda
