#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

namespace reprise {

/// Calls `on_timeout`, from a thread of its own, once its clock has run for as long as its `limit`.
class Watchdog {
 public:
  Watchdog(std::chrono::milliseconds limit, std::function<void()> on_timeout);

  /// Stops the clock and sets it back. `on_timeout` is not running when this returns.
  void reset();
  void resume();
  void pause();

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const std::stop_token& stop);

  Clock::duration limit_, left_;
  std::function<void()> on_timeout_;
  std::mutex mutex_;
  std::condition_variable_any resumed_;
  std::optional<Clock::time_point> deadline_;  // while the clock runs
  std::jthread thread_;
};

}  // namespace reprise
