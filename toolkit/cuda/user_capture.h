#pragma once

#include "runtime/cuda/capture.h"
#include "toolkit/cuda/user_graph.h"

namespace reprise::cuda {

/// Streams whose work becomes nodes of a UserGraph. It ends, at the latest, with its last stream.
class UserCapture final : public Recording, public std::enable_shared_from_this<UserCapture> {
 public:
  static std::shared_ptr<reprise::Stream> begin(const std::shared_ptr<UserGraph>& graph,
                                                const Nodes& after);
  /// Fails unless the stream is part of a capture that is open.
  static std::shared_ptr<UserCapture> of(reprise::Stream& stream);
  /// Adds what `work` puts on a stream, behind the nodes `after`, and returns a node that follows
  /// it all. A capture that is open on the graph stays where it is.
  static CUgraphNode add(const std::shared_ptr<UserGraph>& graph, const Nodes& after,
                         const std::function<void(reprise::Stream&)>& work);

  ~UserCapture() override;

  std::shared_ptr<reprise::Stream> fork(const reprise::Stream& stream);
  void continue_after(const reprise::Stream& stream, const Nodes& after);
  /// One node that follows all of the stream's, or null if it has none.
  CUgraphNode last_node(const reprise::Stream& stream);
  /// Joins the branches. It returns the last node only if `wants_node`, since that may add one.
  CUgraphNode end(bool wants_node);

  bool is_open() const override { return graph_ != nullptr; }
  void require_allowed(NodeKind kind) const override { graph_->graph().require_allowed(kind); }
  void keep(KeepAlive thing) override { uses().things.push_back(std::move(thing)); }
  void keep_storage(const std::shared_ptr<Storage>& storage) override;

 private:
  /// Without an `origin`, it borrows a stream, which must not be used after the end.
  UserCapture(std::shared_ptr<UserGraph> graph, const Nodes& after, cuda::Stream origin);
  static std::shared_ptr<reprise::Stream> begin(const std::shared_ptr<UserGraph>& graph,
                                                const Nodes& after, cuda::Stream origin);
  std::shared_ptr<reprise::Stream> wrap(CUstream stream);
  CUgraphNode last_node(CUstream stream);
  Uses& uses() const { return graph_->whole_->uses[nullptr]; }

  /// Null once it has ended, because the graph's arrays may come to hold these streams.
  std::shared_ptr<UserGraph> graph_;
  cuda::Stream own_origin_;
  CUstream origin_;
  std::vector<cuda::Stream> branches_;
  std::optional<Capture> capture_;
};

}  // namespace reprise::cuda
