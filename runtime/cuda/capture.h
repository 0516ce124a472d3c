#pragma once

#include <functional>

#include "runtime/cuda/driver.h"

namespace reprise::cuda {

/// Records calls on a stream into a graph that also gets explicit nodes. One capture serves all the
/// calls, because beginning and ending one takes longer the larger the graph is.
class Capture {
 public:
  Capture(CUstream stream, CUgraph graph) : stream_(stream), graph_(graph) {}
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  /// Adds what `call` puts on the stream, behind the nodes `after`. Returns its last nodes.
  std::vector<CUgraphNode> add(const std::function<void()>& call, std::vector<CUgraphNode> after);
  /// `last` are the nodes that the graph ends with.
  void end(const std::vector<CUgraphNode>& last);

 private:
  CUstream stream_;
  CUgraph graph_;
  bool is_open_ = false;
};

}  // namespace reprise::cuda
