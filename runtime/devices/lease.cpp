#include "runtime/devices/lease.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>

#include "runtime/devices/device.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

class Background {
 public:
  Background() {
    std::thread([this] {
      while (true) next()();
    }).detach();
  }

  void add(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    has_work_.notify_one();
  }

 private:
  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [this] { return !queue_.empty(); });
    std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    return work;
  }

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::deque<std::function<void()>> queue_;
};

bool is_idle(const std::shared_ptr<Stream>& stream) {
  return !stream->is_capturing() && stream->is_done();
}

}  // namespace

void run_later(std::function<void()> work) {
  static Background& background = *new Background;  // its thread runs until the process ends
  background.add(std::move(work));
}

Lease::~Lease() {
  if (!streams_.empty()) retire(thing_);
}

void Lease::use_on(Stream& stream) { stream.is_capturing() ? stream.keep(thing_) : note(stream); }

void Lease::note(Stream& stream) {
  constexpr size_t kManyStreams = 16;
  if (stream.device.is_cpu()) return;
  const std::scoped_lock lock(mutex_);
  if (std::ranges::any_of(streams_, [&](const auto& known) { return known.get() == &stream; }))
    return;
  // One that nothing else holds can get no more work.
  if (streams_.size() >= kManyStreams)
    std::erase_if(streams_,
                  [](const auto& known) { return known.use_count() == 1 && is_idle(known); });
  streams_.push_back(stream.shared_from_this());
}

std::vector<std::shared_ptr<Stream>> Lease::streams() const {
  const std::scoped_lock lock(mutex_);
  return streams_;
}

void Lease::lead(Stream& stream) const {
  if (stream.is_capturing()) return;
  for (const std::shared_ptr<Stream>& other : streams()) {
    if (other.get() != &stream && !other->is_capturing() && !other->is_done()) stream.wait(*other);
  }
}

void Lease::retire(const KeepAlive& other) const noexcept {
  try {
    for (const std::shared_ptr<Stream>& stream : streams()) stream->keep(other);
  } catch (const std::exception& error) {  // a device that is lost runs nothing more
    log(LogLevel::kDebug, "a release could not wait for its streams: {}", error.what());
  }
}

std::shared_ptr<Stream> Lease::take_only_stream(const Device& device) {
  const std::scoped_lock lock(mutex_);
  if (streams_.size() > 1) std::erase_if(streams_, is_idle);
  if (streams_.size() != 1 || &streams_[0]->device != &device || streams_[0]->is_capturing())
    return nullptr;
  return std::move(std::exchange(streams_, {})[0]);
}

}  // namespace reprise
