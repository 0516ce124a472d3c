#include "runtime/cuda/capture.h"

#include <unordered_set>

#include "runtime/cuda/borrowed_handle.h"
#include "runtime/cuda/green_context.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise::cuda {
namespace {

thread_local bool was_broken = false;

CUstream create_green_stream() {
  CUstream stream = nullptr;
  in_new_green_context([&] { RP_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING); });
  return stream;
}

/// What follows `start` in the graph, but for its followers `earlier` and what only they lead to.
Nodes descendants(const ExplicitGraph& graph, CUgraphNode start, const Nodes& earlier) {
  std::unordered_set<CUgraphNode> seen(earlier.begin(), earlier.end());
  Nodes found{start};
  for (size_t next = 0; next < found.size(); ++next) {
    for (CUgraphNode node : graph.followers(found[next])) {
      if (seen.insert(node).second) found.push_back(node);
    }
  }
  return {found.begin() + 1, found.end()};
}

}  // namespace

void retry_broken_captures(const std::function<void()>& build) {
  constexpr int kMostTries = 32;
  for (int tries = 1;; ++tries) {
    was_broken = false;
    try {
      return build();
    } catch (const Error& error) {
      if (!was_broken || tries == kMostTries) throw;
      log(LogLevel::kDebug, "building a graph again: {}", error.what());
    }
  }
}

CapturePoint capture_point(CUstream stream) {
  CUstreamCaptureStatus status{};
  CUgraph graph = nullptr;
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  RP_CUDA(cuStreamGetCaptureInfo, stream, &status, nullptr, &graph, &nodes, &edges, &count);
  require(status != CU_STREAM_CAPTURE_STATUS_INVALIDATED, Status::kInvalidArgument,
          "the stream's capture was broken by a call that cannot be captured");
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) return {};
  return {graph, {nodes, nodes + count}};
}

Capture::Capture(CUstream stream, ExplicitGraph& graph) : stream_(stream), graph_(graph) {
  if (stream == nullptr) return;
  CUgraph current = capture_point(stream).graph;
  require(current == nullptr || current == graph.handle(), Status::kInternal,
          "the stream is being captured into another graph");
  is_joined_ = current != nullptr;
}

Capture::~Capture() {
  if (is_open_) close();
}

CUresult Capture::close() {
  is_open_ = false;
  CUgraph graph = nullptr;
  const CUresult result = RP_DRIVER(cuStreamEndCapture)(stream_, &graph);
  was_broken |= result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  if (graph == nullptr) graph_.abandon();
  return result;
}

void Capture::continue_after(Nodes after) {
  if (is_open_ || is_joined_) {
    RP_CUDA(cuStreamUpdateCaptureDependencies, stream_, after.data(), nullptr, after.size(),
            CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  } else {
    if (stream_ == nullptr) {
      borrowed_ = borrow_handle(create_green_stream);
      stream_ = borrowed_.get();
    }
    RP_CUDA(cuStreamBeginCaptureToGraph, stream_, graph_.handle(), after.data(), nullptr,
            after.size(), CU_STREAM_CAPTURE_MODE_RELAXED);
    is_open_ = true;
  }
}

Nodes Capture::add(const StreamWork& call, Nodes after) {
  // The new nodes are found from here, because to list a caller's whole graph each time is slow.
  CUgraphNode start = after.empty() ? nullptr : after.front();
  const Nodes earlier = graph_.followers(start);
  continue_after(std::move(after));
  call(stream_);
  Nodes last = capture_point(stream_).after;
  for (CUgraphNode node : descendants(graph_, start, earlier)) captured_.push_back(node);
  return last;
}

void Capture::end(Nodes last) {
  if (is_open_ || is_joined_) continue_after(std::move(last));
  if (is_open_) check(close(), "cuStreamEndCapture");
  // Even on a caller's stream, a library may have forked to green streams of its own.
  for (CUgraphNode node : std::exchange(captured_, {})) adopt(node);
  borrowed_.reset();
}

}  // namespace reprise::cuda
