#include "engine/runner/watchdog.h"

namespace reprise {

Watchdog::Watchdog(std::chrono::milliseconds limit, std::function<void()> on_timeout)
    : limit_(limit),
      left_(limit),
      on_timeout_(std::move(on_timeout)),
      thread_(std::bind_front(&Watchdog::watch, this)) {}

void Watchdog::reset() {
  const std::scoped_lock lock(mutex_);
  deadline_.reset();
  left_ = limit_;
}

void Watchdog::resume() {
  const std::scoped_lock lock(mutex_);
  if (!deadline_) deadline_ = Clock::now() + left_;
  resumed_.notify_one();
}

void Watchdog::pause() {
  const std::scoped_lock lock(mutex_);
  if (deadline_) left_ = *deadline_ - Clock::now();
  deadline_.reset();
}

// A deadline only ever moves later, so there is no need to wake before the one last seen.
void Watchdog::watch(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    if (!deadline_) {
      resumed_.wait(lock, stop, [&] { return deadline_.has_value(); });
    } else if (const Clock::time_point deadline = *deadline_; Clock::now() < deadline) {
      resumed_.wait_until(lock, stop, deadline, [] { return false; });
    } else {
      deadline_.reset();
      left_ = {};
      on_timeout_();
    }
  }
}

}  // namespace reprise
