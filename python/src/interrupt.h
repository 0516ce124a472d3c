#pragma once

#include <reprise/reprise.h>

namespace reprise::python {

/// While one lives on the main thread, SIGINT sets the runner cancelled, and also goes to the
/// handler that it would have reached. On other threads it does nothing, as Python's handlers do.
/// Make it with the GIL held.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(rp_runner* runner);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();

  bool has_fired() const;

 private:
  bool is_installed_ = false;
};

}  // namespace reprise::python
