#include "runtime/support/threads.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/support/error.h"
#include "runtime/support/interruption.h"
#include "runtime/support/process.h"

namespace reprise {
namespace {

/// A range that any number of threads take pieces from.
class SharedRange {
 public:
  SharedRange(int64_t count, int64_t piece, const std::function<void(int64_t, int64_t)>& work)
      : count_(count), piece_(piece), work_(work) {}

  void drain() noexcept {
    const Interruptible interruptible(stop_test_);
    for (int64_t begin = 0; (begin = next_.fetch_add(piece_)) < count_;) {
      try {
        check_interruption();
        work_(begin, std::min(begin + piece_, count_));
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
        next_ = count_;
      }
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  int64_t count_, piece_;
  const std::function<void(int64_t, int64_t)>& work_;
  const StopTest* stop_test_ = Interruptible::current();
  std::atomic<int64_t> next_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

// Kernels follow each other within microseconds, so spin for a moment before sleeping.
void await_change(const std::atomic<int>& value, int old) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (value == old && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  value.wait(old);
}

class Workers {
 public:
  bool try_run(SharedRange& range, int helpers) {
    if (busy_.exchange(true)) return false;
    if (std::ssize(threads_) != helpers) restart(helpers);
    range_ = &range;
    running_ = kOpen;
    announce();
    range.drain();
    running_ -= kOpen;  // on a busy machine, a worker that has not woken yet may take long to
    for (int left = 0; (left = running_) != 0;) await_change(running_, left);
    busy_ = false;
    return true;
  }

 private:
  static constexpr int kOpen = 1 << 30;  // in `running_`, while workers may join

  void announce() {
    ++round_;
    round_.notify_all();
  }

  void restart(int helpers) {
    is_ending_ = true;
    announce();
    threads_.clear();
    is_ending_ = false;
    try {
      while (std::ssize(threads_) < helpers)
        threads_.emplace_back(&Workers::serve, this, round_.load());
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do
    }
  }

  void serve(int seen) {
    while (true) {
      await_change(round_, seen);
      seen = round_;
      if (is_ending_) return;
      int state = running_;
      while (state >= kOpen && !running_.compare_exchange_weak(state, state + 1)) {
      }
      if (state < kOpen) continue;
      range_->drain();
      if (--running_ == 0) running_.notify_one();
    }
  }

  std::atomic<bool> busy_ = false, is_ending_ = false;
  std::atomic<int> round_ = 0, running_ = 0;
  SharedRange* range_ = nullptr;
  std::vector<std::jthread> threads_;
};

std::atomic<int> requested_threads = 0;

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

void set_thread_count(int count) {
  constexpr int kMost = 1024;
  require(count >= 0 && count <= kMost, Status::kInvalidArgument,
          "the thread count must be from 0 to {}, not {}", kMost, count);
  requested_threads = count;
}

int thread_count() {
  static const int cores = usable_cores();
  const int requested = requested_threads;
  return requested > 0 ? requested : cores;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  const int threads = thread_count();
  SharedRange range(count, std::max<int64_t>({1, grain, count / (4 * int64_t{threads})}), work);
  if (threads == 1 || count <= grain || !of_this_process<Workers>().try_run(range, threads - 1))
    range.drain();
  range.rethrow();
}

void run_jobs(int64_t count, const std::function<void(int64_t)>& work) {
  const std::function<void(int64_t, int64_t)> one = [&](int64_t index, int64_t) { work(index); };
  SharedRange range(count, 1, one);
  {
    std::vector<std::jthread> threads;
    for (int64_t i = 1; i < std::min<int64_t>(count, thread_count()); ++i) {
      threads.emplace_back([&] { range.drain(); });
    }
    range.drain();
  }
  range.rethrow();
}

}  // namespace reprise
