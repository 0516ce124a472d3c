// What a child of fork() must not take over from its parent: it has none of the other threads.
#pragma once

#include <pthread.h>

namespace reprise {

/// This process's own T. It is never destroyed, and a child of fork() gets a new one.
template <class T>
T& of_this_process() {
  static T* own = [] {
    T* first = new T;
    pthread_atfork(nullptr, nullptr, [] { own = new T; });
    return first;
  }();
  return *own;
}

/// Tells a child of fork() from the process that made this.
class ForkNotice {
 public:
  bool has_forked() const { return maker_ != &of_this_process<Process>(); }

 private:
  struct Process {};
  const Process* maker_ = &of_this_process<Process>();
};

}  // namespace reprise
