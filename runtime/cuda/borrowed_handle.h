#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/cuda/driver.h"

namespace reprise::cuda {

/// A handle for the current context, such as cuBLASLt's, which nobody else has until it is let go.
/// Handles are reused and never destroyed: that would wait for the whole device, and so break any
/// capture that another thread has open, be it ours or the host program's.
template <class Handle>
std::shared_ptr<Handle> borrow_handle(Handle* (*create)()) {
  static std::mutex mutex;
  static auto& handles = *new std::multimap<CUcontext, std::shared_ptr<Handle>>;
  CUcontext context = current_context();
  const std::scoped_lock lock(mutex);
  for (auto [known, end] = handles.equal_range(context); known != end; ++known) {
    if (known->second.use_count() > 1) continue;
    std::atomic_thread_fence(std::memory_order_acquire);  // after its last borrower's work
    return known->second;
  }
  return handles.emplace(context, std::shared_ptr<Handle>(create(), [](Handle*) {}))->second;
}

}  // namespace reprise::cuda
