// RunOptions' `terminate`. ONNX Runtime looks at it only between nodes, and our graph is one node.
#pragma once

#include "provider/boundary.h"

namespace reprise::provider {

/// The options of the run that this thread is in, or null at its end.
void set_current_run(const OrtRunOptions* options);

/// While this lives, the current run's `terminate` cancels `runner` within milliseconds.
class CancelOnTerminate {
 public:
  explicit CancelOnTerminate(rp_runner* runner);
  CancelOnTerminate(const CancelOnTerminate&) = delete;
  CancelOnTerminate& operator=(const CancelOnTerminate&) = delete;
  ~CancelOnTerminate();

 private:
  rp_runner* runner_;
};

}  // namespace reprise::provider
