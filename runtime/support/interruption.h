// How long work on the host, such as lowering or compiling, hears that its request has been
// stopped.
#pragma once

#include <functional>

namespace reprise {

/// Any thread may call one. Once it has said yes, it must go on saying so.
using StopTest = std::function<bool()>;

/// While one lives, check_interruption() on this thread asks `test`, which may be null.
class [[nodiscard]] Interruptible {
 public:
  explicit Interruptible(const StopTest* test);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

  /// This thread's, to pass on to those that work for it.
  static const StopTest* current();

 private:
  const StopTest* outer_;
};

/// Fails with kCancelled if this thread's work is no longer wanted.
void check_interruption();

}  // namespace reprise
