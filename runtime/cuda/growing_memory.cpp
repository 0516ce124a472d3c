#include "runtime/cuda/growing_memory.h"

#include "runtime/error.h"

namespace reprise::cuda {

GrowingMemory::GrowingMemory(const Context& context, std::shared_ptr<Pool> pool)
    : pool_(std::move(pool)) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, context.ordinal()};
  RP_CUDA(cuMemGetAllocationGranularity, &granule_, &properties_,
          CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  RP_CUDA(cuDeviceTotalMem, &reserved_, context.ordinal());
  reserved_ -= reserved_ % granule_;
  RP_CUDA(cuMemAddressReserve, &address_, reserved_, 0, 0, 0);
}

GrowingMemory::~GrowingMemory() {
  clear();
  RP_DRIVER(cuMemAddressFree)(address_, reserved_);
}

void GrowingMemory::clear() {
  if (size_ > 0) RP_DRIVER(cuMemUnmap)(address_, size_);
  size_ = 0;
  charges_.clear();
}

void GrowingMemory::grow_to(size_t bytes) {
  if (bytes <= size_) return;
  require(bytes <= reserved_, Status::kOutOfMemory,
          "the request needs {} bytes, and the device has {}", bytes, reserved_);
  const size_t more = (bytes - size_ + granule_ - 1) / granule_ * granule_;
  charges_.reserve(charges_.size() + 1);  // so that nothing can fail once the memory is mapped
  Keepsake charge = pool_->charge(more);
  CUmemGenericAllocationHandle created = 0;
  with_context(text("growing an arena to {} bytes", bytes),
               [&] { RP_CUDA(cuMemCreate, &created, more, &properties_, 0); });
  const auto physical = RP_OWN(driver(), created, cuMemRelease);  // the mapping keeps the memory
  const CUdeviceptr end = address_ + size_;
  RP_CUDA(cuMemMap, end, more, 0, physical, 0);
  const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUresult opened = RP_DRIVER(cuMemSetAccess)(end, more, &access, 1);
  if (opened != CUDA_SUCCESS) RP_DRIVER(cuMemUnmap)(end, more);
  check(opened, "cuMemSetAccess");
  charges_.push_back(std::move(charge));
  size_ += more;
}

}  // namespace reprise::cuda
