// exit() destroys the statics of NVRTC and the other CUDA libraries while threads still run. So it
// first waits for the calls into them that are under way, and no more are made.
#pragma once

#include <atomic>
#include <stop_token>

namespace reprise {

/// Lives for the length of a call into such a library.
class [[nodiscard]] ExitGuard {
 public:
  /// A call for the GPU may be stuck behind a kernel that never ends, so exit() gives up on it
  /// after some seconds.
  enum class Work { kHost, kGpu };

  explicit ExitGuard(Work work = Work::kGpu);
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard() { --calls_; }

  /// Whether the call may be made.
  explicit operator bool() const { return is_admitted_; }

 private:
  std::atomic<int>& calls_;
  bool is_admitted_;
};

bool is_exiting();
/// Fails with kCancelled once the process has begun to exit.
void require_not_exiting();
/// Its callbacks run before exit() waits, to end what would keep it waiting.
std::stop_token exit_token();

/// Gives the result of `call`, or fails as require_not_exiting() does.
template <class Call>
auto unless_exiting(const Call& call, ExitGuard::Work work = ExitGuard::Work::kGpu) {
  const ExitGuard guard(work);
  if (!guard) require_not_exiting();
  return call();
}

/// Call this when a library may have made new statics. exit() on a thread other than the main one
/// would else destroy them before it waits. Each call takes a few bytes for good.
void outrank_exit_handlers();

}  // namespace reprise
