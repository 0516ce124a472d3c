#pragma once

#include <list>
#include <map>

#include "toolkit/cuda/user_node.h"

namespace reprise::cuda {

class UserCapture;

/// A graph of the host program's, or a conditional body inside one. To an ExplicitGraph it adds the
/// checks that a stranger's arguments need, and it keeps alive all that its nodes use.
class UserGraph {
 public:
  explicit UserGraph(Device& gpu);

  CUgraphNode add(const UserNode& node, const Nodes& after);
  std::pair<CUgraphNode, Array> add_allocation(DType dtype, const Dims& shape, const Nodes& after);
  CUgraphNode add_free(const Array& array, const Nodes& after);
  /// A copy of this graph as a node of another.
  UserNode as_child() const;

  Condition make_condition(unsigned initial);
  struct Conditional {
    CUgraphNode node;
    std::vector<std::shared_ptr<UserGraph>> bodies;
  };
  Conditional add_conditional(CUgraphConditionalNodeType type, Condition condition, size_t bodies,
                              const Nodes& after);

  /// Fails if a capture has broken it.
  ExplicitGraph& graph() const;
  Device& gpu() const { return whole_->gpu; }
  std::string dot() const;

 private:
  friend class UserCapture;
  friend class UserExecutable;

  /// What the outermost graph shares with its bodies.
  struct Whole {
    explicit Whole(Device& gpu);

    Device& gpu;
    std::map<CUgraphNode, Uses> uses;                   // under null, those of captured nodes
    std::list<ExplicitGraph> graphs;                    // the outermost, then the bodies
    std::map<std::shared_ptr<Storage>, bool> is_freed;  // for each allocation node
    std::map<Condition, CUgraph> unused_conditions;
    int open_captures = 0;
    std::atomic<int> executables = 0;
    bool is_broken = false;

    /// Executables that have been released. Destroying one with conditional nodes waits for the
    /// device, so that is put off until its launches end or its successor is made. Thread-safe.
    void retire(ExecutableGraph executable);
    void destroy_retired();
    std::mutex mutex;
    std::vector<ExecutableGraph> retired;
  };

  UserGraph(std::shared_ptr<Whole> whole, ExplicitGraph& graph)
      : whole_(std::move(whole)), graph_(graph) {}
  bool is_body() const { return &graph_ != &whole_->graphs.front(); }
  /// Fails unless this graph's nodes can use it.
  void admit(const std::shared_ptr<Storage>& storage) const;
  /// The nodes, each once. Fails on one that is not this graph's.
  Nodes own(const Nodes& nodes);
  /// Fails unless it is outermost, and has no capture or condition left open.
  void require_complete(std::string_view purpose) const;

  std::shared_ptr<Whole> whole_;
  ExplicitGraph& graph_;
  std::set<CUgraphNode> known_nodes_;
  std::weak_ptr<UserCapture> capture_;  // the one that is open
};

}  // namespace reprise::cuda
