#include "runtime/cuda/growing_memory.h"

#include <algorithm>

#include "runtime/devices/device.h"
#include "runtime/support/error.h"

namespace reprise::cuda {

GrowingMemory::Range::Range(size_t reserved) : reserved_(reserved) {
  RP_CUDA(cuMemAddressReserve, &address_, reserved, 0, 0, 0);
}

GrowingMemory::Range::~Range() {
  if (mapped_ > 0) RP_DRIVER(cuMemUnmap)(address_, mapped_);
  RP_DRIVER(cuMemAddressFree)(address_, reserved_);
}

void GrowingMemory::Range::append(const Piece& piece, CUmemLocation user) {
  const CUdeviceptr end = address_ + mapped_;
  RP_CUDA(cuMemMap, end, piece.bytes, 0, piece.memory, 0);
  const CUmemAccessDesc access{user, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const CUresult opened = RP_DRIVER(cuMemSetAccess)(end, piece.bytes, &access, 1);
  if (opened != CUDA_SUCCESS) RP_DRIVER(cuMemUnmap)(end, piece.bytes);
  check(opened, "cuMemSetAccess");
  mapped_ += piece.bytes;
}

GrowingMemory::GrowingMemory(std::shared_ptr<Pool> pool) : pool_(std::move(pool)) {
  properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, pool_->device.ordinal};
  RP_CUDA(cuMemGetAllocationGranularity, &granule_, &properties_,
          CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  RP_CUDA(cuDeviceTotalMem, &device_bytes_, pool_->device.ordinal);
  device_bytes_ -= device_bytes_ % granule_;
}

void GrowingMemory::clear() {
  ranges_.clear();
  pieces_.clear();
}

GrowingMemory::Piece GrowingMemory::allocate(size_t bytes) const {
  KeepAlive charge = pool_->charge(bytes);
  CUmemGenericAllocationHandle created = 0;
  with_context(text("growing an arena to {} bytes", size() + bytes),
               [&] { RP_CUDA(cuMemCreate, &created, bytes, &properties_, 0); });
  return {std::move(charge), RP_OWN(driver(), created, cuMemRelease), bytes};
}

// A process has 128 TiB of addresses. With these sizes, a card's memory runs out long before they
// do.
void GrowingMemory::add_range(size_t bytes) {
  constexpr size_t kLeastGranules = 128;
  constexpr size_t kHeadroom = 4;
  auto range = std::make_unique<Range>(
      std::min(std::max(kHeadroom * bytes, kLeastGranules * granule_), device_bytes_));
  for (const Piece& piece : pieces_) range->append(piece, properties_.location);
  ranges_.push_back(std::move(range));
}

void GrowingMemory::grow_to(size_t bytes) {
  if (bytes <= size()) return;
  require(bytes <= device_bytes_, Status::kOutOfMemory,
          "the request needs {} bytes, and the device has {}", bytes, device_bytes_);
  const size_t rounded = (bytes + granule_ - 1) / granule_ * granule_;
  pieces_.reserve(pieces_.size() + 1);  // so that nothing can fail once the memory is mapped
  Piece piece = allocate(rounded - size());
  if (ranges_.empty() || rounded > ranges_.back()->reserved()) add_range(rounded);
  ranges_.back()->append(piece, properties_.location);
  pieces_.push_back(std::move(piece));
}

}  // namespace reprise::cuda
