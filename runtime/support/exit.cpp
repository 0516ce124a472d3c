#include "runtime/support/exit.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "runtime/support/error.h"
#include "runtime/support/process.h"

namespace reprise {
namespace {

struct Gate {
  std::atomic<bool> is_closed = false;
  std::atomic<int> host_calls = 0, gpu_calls = 0;
  std::stop_source closing;
};

Gate& gate() { return of_this_process<Gate>(); }

void close_gate() {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  if (gate().is_closed.exchange(true)) return;
  gate().closing.request_stop();
  const Clock::time_point deadline = Clock::now() + 5s;
  while (gate().host_calls > 0 || (gate().gpu_calls > 0 && Clock::now() < deadline))
    std::this_thread::sleep_for(1ms);
}

/// exit() destroys its thread's own objects before any static, and nothing else destroys those of
/// the main thread.
struct ThreadEnd {
  ~ThreadEnd() {
    if (syscall(SYS_gettid) == getpid()) close_gate();
  }
};

[[gnu::constructor]] void watch_for_exit() {
  thread_local const ThreadEnd end;
  outrank_exit_handlers();
}

}  // namespace

ExitGuard::ExitGuard(Work work)
    : calls_(work == Work::kHost ? gate().host_calls : gate().gpu_calls) {
  ++calls_;
  is_admitted_ = !is_exiting();
}

bool is_exiting() { return gate().is_closed; }
void require_not_exiting() { require(!is_exiting(), Status::kCancelled, "the process is exiting"); }
std::stop_token exit_token() { return gate().closing.get_token(); }

// Handlers run from the latest to the first. Not atexit, which api/statics.cpp turns off.
void outrank_exit_handlers() {
  on_exit([](int /*status*/, void* /*argument*/) { close_gate(); }, nullptr);
}

}  // namespace reprise
