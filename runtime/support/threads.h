#pragma once

#include <cstdint>
#include <functional>
#include <future>

namespace reprise {

/// 0 means one for each core that the process may use.
void set_thread_count(int count);
int thread_count();

/// Calls `work(begin, end)` on ranges that cover [0, count), each at least `grain` long but for the
/// last, and rethrows the first exception. While the workers are busy, the caller does it all.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

/// Calls `work(index)` for each index on threads of its own: for a few jobs that take long or
/// block.
void run_jobs(int64_t count, const std::function<void(int64_t)>& work);

template <class T>
bool is_ready(const std::shared_future<T>& future) {
  return future.valid() && future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace reprise
