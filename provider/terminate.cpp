#include "provider/terminate.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <mutex>
#include <optional>
#include <thread>

namespace reprise::provider {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{5};
// Starting a thread costs more than a small request, so it stays for a second after the last.
constexpr int kIdlePolls = 200;

/// The API sets the flag but cannot read it. This finds the one byte that setting it changes.
std::optional<size_t> find_flag() {
  using Head = std::array<char, 64>;  // less than any release's OrtRunOptions
  Ort::RunOptions options;
  const auto head = [&] {
    Head bytes{};
    std::memcpy(bytes.data(), static_cast<OrtRunOptions*>(options), bytes.size());
    return bytes;
  };
  Head before = head();
  options.SetTerminate();
  const Head after = head();
  const size_t offset = std::ranges::mismatch(before, after).in1 - before.begin();
  if (offset == before.size() || before[offset]++ != 0 || before != after) return std::nullopt;
  return offset;
}

class Watcher {
 public:
  /// Never destroyed, since its thread may run at exit. A child of fork() gets a new one.
  static Watcher& get() {
    static Watcher* watcher = [] {
      pthread_atfork(nullptr, nullptr, [] { watcher = new Watcher; });
      return new Watcher;
    }();
    return *watcher;
  }

  void add(rp_runner* runner, const char* flag) {
    const std::scoped_lock lock(mutex_);
    if (polls_left_ == 0) std::thread(&Watcher::poll, this).detach();
    polls_left_ = kIdlePolls;
    watched_.emplace_back(runner, flag);
  }

  void remove(rp_runner* runner) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(watched_, [&](const auto& entry) { return entry.first == runner; });
  }

 private:
  void poll() {
    while (true) {
      std::this_thread::sleep_for(kPollPeriod);
      const std::scoped_lock lock(mutex_);
      for (const auto& [runner, flag] : watched_) {
        if (__atomic_load_n(flag, __ATOMIC_RELAXED) != 0) rp_runner_cancel(runner);
      }
      if (watched_.empty() && --polls_left_ == 0) return;
    }
  }

  std::mutex mutex_;
  std::vector<std::pair<rp_runner*, const char*>> watched_;
  int polls_left_ = 0;  // 0 while there is no thread
};

thread_local const char* current_flag = nullptr;

}  // namespace

void set_current_run(const OrtRunOptions* options) {
  static const std::optional<size_t> offset = find_flag();
  current_flag =
      options != nullptr && offset ? reinterpret_cast<const char*>(options) + *offset : nullptr;
}

CancelOnTerminate::CancelOnTerminate(rp_runner* runner) : runner_(runner) {
  if (current_flag != nullptr) Watcher::get().add(runner, current_flag);
}

CancelOnTerminate::~CancelOnTerminate() {
  if (current_flag != nullptr) Watcher::get().remove(runner_);
}

}  // namespace reprise::provider
