#include "runtime/cuda/capture.h"

namespace reprise::cuda {

Capture::~Capture() {
  if (is_open_) RP_DRIVER(cuStreamEndCapture)(stream_, &graph_);
}

std::vector<CUgraphNode> Capture::add(const std::function<void()>& call,
                                      std::vector<CUgraphNode> after) {
  if (is_open_) {
    RP_CUDA(cuStreamUpdateCaptureDependencies, stream_, after.data(), nullptr, after.size(),
            CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  } else {
    RP_CUDA(cuStreamBeginCaptureToGraph, stream_, graph_, after.data(), nullptr, after.size(),
            CU_STREAM_CAPTURE_MODE_RELAXED);
    is_open_ = true;
  }
  call();
  CUstreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  const CUgraphEdgeData* edges = nullptr;
  size_t count = 0;
  RP_CUDA(cuStreamGetCaptureInfo, stream_, &status, nullptr, nullptr, &nodes, &edges, &count);
  return {nodes, nodes + count};
}

void Capture::end(const std::vector<CUgraphNode>& last) {
  if (!is_open_) return;
  add([] {}, last);
  is_open_ = false;
  RP_CUDA(cuStreamEndCapture, stream_, &graph_);
}

}  // namespace reprise::cuda
