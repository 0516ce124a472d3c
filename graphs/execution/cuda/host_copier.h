#pragma once

#include "graphs/execution/executor.h"
#include "runtime/cuda/driver.h"

namespace reprise::cuda {

/// A launch's copies. The driver moves pageable memory at the speed of one core, so a large copy
/// goes in chunks through a fixed amount of pinned memory: several threads fill or empty that while
/// the device moves other chunks. The context must be current.
class HostCopier {
 public:
  HostCopier(const Device& gpu, CUstream own_stream) : gpu_(gpu), own_stream_(own_stream) {}

  void copy_in(std::span<const Copy> copies, CUstream stream, Wait when);
  /// With Wait::kLater, what goes to pageable memory arrives only with deliver().
  void copy_out(std::span<const Copy> copies, CUstream stream, Wait when);
  void deliver();

 private:
  void add_chunks(const Copy& copy);
  /// Calls `work` on each chunk's number. One thread takes all the chunks of a slot, in order.
  void for_each_chunk(const std::function<void(size_t)>& work);
  std::byte* slot(size_t chunk) const;
  CUevent event(size_t chunk) const { return events_[chunk % events_.size()]; }
  void download(size_t chunk, CUstream stream);
  void touch_pages();

  const Device& gpu_;
  CUstream own_stream_;
  Owned<void*> pinned_;
  std::vector<Event> events_;  // for each slot, the device's last use of it
  std::vector<Copy> chunks_, small_copies_;
};

}  // namespace reprise::cuda
