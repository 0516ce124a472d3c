#pragma once

#include <functional>
#include <memory>

#include "runtime/cuda/explicit_graph.h"

namespace reprise::cuda {

/// Where a stream's capture stands. The graph is null if there is no capture.
struct CapturePoint {
  CUgraph graph = nullptr;
  Nodes after;  // what the stream's next work will follow
};
CapturePoint capture_point(CUstream stream);

/// Does `build`, and does it again if it fails because its capture was broken from outside. Any
/// thread's wait for the whole device breaks one that includes a stream of the primary context.
void retry_broken_captures(const std::function<void()>& build);

using StreamWork = std::function<void(CUstream)>;

/// Records calls on a stream into a graph that also gets explicit nodes. One capture serves all the
/// calls, because beginning and ending one takes longer the larger the graph is. If the stream is
/// already being captured into this graph, that capture is joined and left open.
class Capture {
 public:
  /// If `stream` is null, one of a green context is borrowed from the first call to the end.
  Capture(CUstream stream, ExplicitGraph& graph);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  CUstream stream() const { return stream_; }
  /// The stream's next work goes behind the nodes `after`.
  void continue_after(Nodes after);
  /// Adds what `call` puts on the stream, behind the nodes `after`. Returns its last nodes.
  Nodes add(const StreamWork& call, Nodes after);
  /// `last` are the nodes that the graph ends with. Those of `add` go to the current context.
  void end(Nodes last);

 private:
  CUresult close();

  CUstream stream_;
  ExplicitGraph& graph_;
  std::shared_ptr<CUstream_st> borrowed_;
  Nodes captured_;  // by `add`
  bool is_joined_ = false, is_open_ = false;
};

}  // namespace reprise::cuda
