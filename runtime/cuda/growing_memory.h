#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/pool.h"

namespace reprise::cuda {

/// One reserved range of addresses that is backed with device memory as it is needed. Growing never
/// moves it, so graphs that were built for its earlier size stay valid.
class GrowingMemory {
 public:
  /// No pool can back a fixed range, so `pool` is only charged for it.
  GrowingMemory(const Context& context, std::shared_ptr<Pool> pool);
  GrowingMemory(const GrowingMemory&) = delete;
  GrowingMemory& operator=(const GrowingMemory&) = delete;
  ~GrowingMemory();

  void grow_to(size_t bytes);
  /// Frees the memory and keeps the addresses.
  void clear();
  CUdeviceptr address() const { return address_; }
  size_t size() const { return size_; }

 private:
  std::shared_ptr<Pool> pool_;
  std::vector<Keepsake> charges_;
  CUmemAllocationProp properties_{};
  CUdeviceptr address_ = 0;
  size_t granule_ = 0, reserved_ = 0, size_ = 0;
};

}  // namespace reprise::cuda
