#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/devices/pool.h"

namespace reprise::cuda {

/// Device memory that grows in a reserved range of addresses. When it outgrows the range, it is
/// mapped into a larger one as well, so graphs that were built for an earlier address stay valid.
class GrowingMemory {
 public:
  /// No pool can back a fixed range, so `pool` is only charged for it.
  explicit GrowingMemory(std::shared_ptr<Pool> pool);

  void grow_to(size_t bytes);
  void clear();
  /// Of all that there is now. It is 0 while there is nothing.
  CUdeviceptr address() const { return ranges_.empty() ? 0 : ranges_.back()->address(); }
  size_t size() const { return ranges_.empty() ? 0 : ranges_.back()->mapped(); }

 private:
  struct Piece {
    KeepAlive charge;
    Owned<CUmemGenericAllocationHandle> memory;
    size_t bytes;
  };

  /// Addresses, of which the first are mapped.
  class Range {
   public:
    explicit Range(size_t reserved);
    Range(const Range&) = delete;
    Range& operator=(const Range&) = delete;
    ~Range();

    void append(const Piece& piece, CUmemLocation user);
    CUdeviceptr address() const { return address_; }
    size_t reserved() const { return reserved_; }
    size_t mapped() const { return mapped_; }

   private:
    CUdeviceptr address_ = 0;
    size_t reserved_, mapped_ = 0;
  };

  Piece allocate(size_t bytes) const;
  void add_range(size_t bytes);

  std::shared_ptr<Pool> pool_;
  CUmemAllocationProp properties_{};
  size_t granule_ = 0, device_bytes_ = 0;
  std::vector<Piece> pieces_;
  std::vector<std::unique_ptr<Range>> ranges_;  // the last has all the pieces
};

}  // namespace reprise::cuda
