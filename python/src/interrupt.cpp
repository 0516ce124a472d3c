#include "interrupt.h"

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "handles.h"

namespace reprise::python {
namespace {

struct sigaction previous;
std::atomic<rp_runner*> running = nullptr;
std::atomic<bool> fired = false;
std::atomic<int> handlers_at_work = 0;

bool is_function(const struct sigaction& action) {
  return action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

void on_interrupt(int signal, siginfo_t* info, void* context) {
  // Python hears of it first, so that it knows by the time that the request ends.
  ++handlers_at_work;
  if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(signal, info, context);
  } else if (is_function(previous)) {
    previous.sa_handler(signal);
  }
  fired = true;
  rp_runner_set_cancelled(running, 1);
  --handlers_at_work;
}

thread_local std::optional<bool> is_main;
// Whichever thread forks is the child's main one.
const int forgets_after_fork = pthread_atfork(nullptr, nullptr, [] { is_main.reset(); });

bool is_main_thread() {
  if (!is_main) {
    const nb::module_ threading = nb::module_::import_("threading");
    is_main = threading.attr("main_thread")().attr("ident").equal(threading.attr("get_ident")());
  }
  return *is_main;
}

}  // namespace

// For each request, because signal.signal() would replace a handler that was installed once.
CancelOnInterrupt::CancelOnInterrupt(rp_runner* runner) {
  if (!is_main_thread()) return;
  fired = false;
  running = runner;
  struct sigaction action = {};
  action.sa_sigaction = on_interrupt;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGINT, &action, &previous);
  is_installed_ = is_function(previous);
  if (is_installed_) return;
  sigaction(SIGINT, &previous, nullptr);
  running = nullptr;
}

CancelOnInterrupt::~CancelOnInterrupt() {
  if (!is_installed_) return;
  sigaction(SIGINT, &previous, nullptr);
  running = nullptr;
  while (handlers_at_work > 0) std::this_thread::yield();  // one may be on another thread
}

bool CancelOnInterrupt::has_fired() const { return is_installed_ && fired; }

}  // namespace reprise::python
