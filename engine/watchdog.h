#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

namespace reprise {

/// Calls `bark`, from a thread of its own, once its clock has run for as long as its `patience`.
class Watchdog {
 public:
  Watchdog(std::chrono::milliseconds patience, std::function<void()> bark);

  /// Stops the clock and sets it back. `bark` is not running when this returns.
  void reset();
  void resume();
  void pause();

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const std::stop_token& stop);

  Clock::duration patience_, left_;
  std::function<void()> bark_;
  std::mutex mutex_;
  std::condition_variable_any resumed_;
  std::optional<Clock::time_point> deadline_;  // while the clock runs
  std::jthread thread_;
};

}  // namespace reprise
