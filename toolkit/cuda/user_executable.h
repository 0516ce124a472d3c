#pragma once

#include "toolkit/cuda/user_graph.h"

namespace reprise::cuda {

/// A UserGraph as it was when this was made, ready to launch.
class UserExecutable {
 public:
  explicit UserExecutable(const UserGraph& graph);
  UserExecutable(const UserExecutable&) = delete;
  UserExecutable& operator=(const UserExecutable&) = delete;
  ~UserExecutable();

  /// A null stream blocks.
  void launch(reprise::Stream* stream);
  void set(CUgraphNode node, const UserNode& work);
  void enable(CUgraphNode node, bool enabled);
  /// Fails on a node that is not part of this.
  NodeKind kind_of(CUgraphNode node) const;

 private:
  using UsesByNode = std::map<CUgraphNode, Uses>;
  static ExecutableGraph instantiate(const UserGraph& graph);

  std::shared_ptr<UserGraph::Whole> whole_;
  std::map<CUgraphNode, NodeKind> kinds_;
  std::set<const Storage*> allocations_;
  std::shared_ptr<UsesByNode> uses_;
  Lease lease_;  // of uses_
  ExecutableGraph executable_;
};

}  // namespace reprise::cuda
