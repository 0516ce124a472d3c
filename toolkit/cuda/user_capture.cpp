#include "toolkit/cuda/user_capture.h"

#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

void move_to(CUstream stream, Nodes after) {
  RP_CUDA(cuStreamUpdateCaptureDependencies, stream, after.data(), nullptr, after.size(),
          CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

}  // namespace

UserCapture::UserCapture(std::shared_ptr<UserGraph> graph, const Nodes& after, cuda::Stream origin)
    : graph_(std::move(graph)), own_origin_(std::move(origin)) {
  const OnGpu current(graph_->gpu());
  capture_.emplace(own_origin_, graph_->graph()).continue_after(graph_->own(after));
  origin_ = capture_->stream();
  ++graph_->whole_->open_captures;
}

UserCapture::~UserCapture() {
  try {
    if (graph_) end(false);
  } catch (const std::exception& error) {
    log(LogLevel::kDebug, "a capture that was left open has failed: {}", error.what());
  }
}

std::shared_ptr<reprise::Stream> UserCapture::begin(const std::shared_ptr<UserGraph>& graph,
                                                    const Nodes& after) {
  const OnGpu current(graph->gpu());
  return begin(graph, after, make_stream());
}

std::shared_ptr<reprise::Stream> UserCapture::begin(const std::shared_ptr<UserGraph>& graph,
                                                    const Nodes& after, cuda::Stream origin) {
  require(graph->capture_.expired(), kInvalid,
          "the graph is already being captured; fork that capture for a second stream");
  const std::shared_ptr<UserCapture> capture(new UserCapture(graph, after, std::move(origin)));
  graph->capture_ = capture;
  return capture->wrap(capture->origin_);
}

std::shared_ptr<UserCapture> UserCapture::of(reprise::Stream& stream) {
  const std::shared_ptr<Recording> recording =
      stream.device.is_cpu() ? nullptr : static_cast<GpuStream&>(stream).recording();
  require(recording != nullptr, kInvalid,
          "the stream is not part of a capture that rp_capture_begin has opened");
  return std::static_pointer_cast<UserCapture>(recording);
}

CUgraphNode UserCapture::add(const std::shared_ptr<UserGraph>& graph, const Nodes& after,
                             const std::function<void(reprise::Stream&)>& work) {
  const std::shared_ptr<UserCapture> open = graph->capture_.lock();
  const std::shared_ptr<reprise::Stream> stream =
      open ? open->fork(*open->wrap(open->origin_)) : begin(graph, {}, {});
  const std::shared_ptr<UserCapture> capture = of(*stream);
  capture->continue_after(*stream, after);
  work(*stream);
  CUgraphNode last = capture->last_node(*stream);
  if (open) {
    open->continue_after(*stream, {});  // so that the end of that capture does not follow it
  } else {
    capture->end(false);
  }
  return last != nullptr ? last : graph->add({EmptyNode{}}, {});
}

std::shared_ptr<reprise::Stream> UserCapture::wrap(CUstream stream) {
  return std::make_shared<GpuStream>(graph_->gpu(), stream, cuda::Stream(), shared_from_this());
}

std::shared_ptr<reprise::Stream> UserCapture::fork(const reprise::Stream& stream) {
  const OnGpu current(graph_->gpu());
  cuda::Stream branch = make_stream();
  order_after(branch, handle_of(stream));
  return wrap(branches_.emplace_back(std::move(branch)));
}

void UserCapture::continue_after(const reprise::Stream& stream, const Nodes& after) {
  const OnGpu current(graph_->gpu());
  move_to(handle_of(stream), graph_->own(after));
}

CUgraphNode UserCapture::last_node(const reprise::Stream& stream) {
  const OnGpu current(graph_->gpu());
  return last_node(handle_of(stream));
}

CUgraphNode UserCapture::last_node(CUstream stream) {
  const Nodes ends = capture_point(stream).after;
  if (ends.size() <= 1) return ends.empty() ? nullptr : ends[0];
  CUgraphNode joint = graph_->graph().add(EmptyNode{}, ends);
  move_to(stream, {joint});
  return joint;
}

CUgraphNode UserCapture::end(bool wants_node) {
  const std::shared_ptr<UserGraph> graph = graph_;
  UserGraph::Whole& whole = *graph->whole_;
  const OnGpu current(whole.gpu);
  const auto close = [&] {
    capture_.reset();
    graph_.reset();
    graph->capture_.reset();
    --whole.open_captures;
  };
  try {
    for (const cuda::Stream& branch : branches_) order_after(origin_, branch);
    CUgraphNode last = wants_node ? last_node(origin_) : nullptr;
    // The driver wants every node joined, those added by hand meanwhile too.
    capture_.value().end(graph->graph().nodes());
    close();
    return last;
  } catch (...) {  // the driver may have destroyed the graph
    close();
    whole.is_broken = true;
    whole.graphs.front().abandon();
    throw;
  }
}

void UserCapture::keep_storage(const std::shared_ptr<Storage>& storage) {
  graph_->admit(storage);
  uses().storages.insert(storage);
}

}  // namespace reprise::cuda
