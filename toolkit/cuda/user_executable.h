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
  /// What launches in flight need.
  struct State {
    explicit State(const std::shared_ptr<UserGraph::Whole>& whole)
        : whole(whole), uses(whole->uses) {}
    ~State() { whole->destroy_retired(); }

    std::shared_ptr<UserGraph::Whole> whole;
    std::map<CUgraphNode, Uses> uses;
  };
  static ExecutableGraph instantiate(const UserGraph& graph);

  UserGraph::Whole& whole_;
  std::map<CUgraphNode, NodeKind> kinds_;
  std::set<const Storage*> allocations_;
  std::shared_ptr<State> state_;
  Lease lease_;
  ExecutableGraph executable_;
};

}  // namespace reprise::cuda
