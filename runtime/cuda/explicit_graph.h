// CUDA graphs made of typed nodes. Every call needs the graph's context to be current.
#pragma once

#include <array>
#include <optional>
#include <variant>

#include "runtime/cuda/driver.h"
#include "runtime/devices/node_kind.h"

namespace reprise::cuda {

class ExplicitGraph;
using Nodes = std::vector<CUgraphNode>;

struct EmptyNode {};

struct KernelNode {
  CUDA_KERNEL_NODE_PARAMS launch;
  std::array<unsigned, 3> cluster{1, 1, 1};
  /// Programmatic dependent launch (PDL): it may start before the kernels that it follows have
  /// ended, so it must wait for them itself.
  bool uses_pdl = false;
  /// It leaves as much of the L1 cache as it can to shared memory.
  bool prefers_shared_memory = false;
};

/// Between any two of host and device memory.
struct MemcpyNode {
  CUdeviceptr to, from;
  size_t bytes;
};

struct MemsetNode {
  CUdeviceptr to;
  unsigned value, element_bytes;  // 1, 2 or 4
  size_t count;
};

struct CallbackNode {
  CUhostFn function;
  void* user;
};

struct EventRecordNode {
  CUevent event;
};

struct EventWaitNode {
  CUevent event;
};

struct FreeNode {
  CUdeviceptr address;
};

/// A copy of the graph as it is now.
struct ChildNode {
  const ExplicitGraph* graph;
};

/// The kinds that give nothing back. Allocations and conditionals have calls of their own.
using NodeWork = std::variant<EmptyNode, KernelNode, MemcpyNode, MemsetNode, CallbackNode,
                              EventRecordNode, EventWaitNode, FreeNode, ChildNode>;

/// What one conditional node tests. A kernel sets it with cudaGraphSetConditional.
using Condition = CUgraphConditionalHandle;

class ExplicitGraph {
 public:
  /// A new, empty graph.
  ExplicitGraph();
  /// One that something else owns, such as a capture in progress.
  static ExplicitGraph borrowed(CUgraph graph) { return {graph, false}; }

  /// What CUDA forbids in this graph is refused by name.
  CUgraphNode add(const NodeWork& work, const Nodes& after);

  struct Allocation {
    CUgraphNode node;
    CUdeviceptr address;
  };
  Allocation add_allocation(size_t bytes, const Nodes& after);

  /// For a conditional node of this graph. Each launch of the outermost graph resets it to
  /// `initial`; without that, a kernel must set it before the node is reached.
  Condition make_condition(std::optional<unsigned> initial = {});
  struct Conditional {
    CUgraphNode node;
    std::vector<ExplicitGraph> bodies;  // empty at first; they last as long as this graph
  };
  /// An IF runs its first body if the condition is not 0, and else its second, if it has one. A
  /// SWITCH runs body number `condition`, if there is one. A WHILE repeats its only body.
  Conditional add_conditional(CUgraphConditionalNodeType type, Condition condition, unsigned bodies,
                              const Nodes& after);

  struct Edge {
    CUgraphNode from, to;
    bool is_programmatic;
  };
  Nodes nodes() const;
  /// Those with an edge from `node`, or those that follow nothing if it is null.
  Nodes followers(CUgraphNode node) const;
  std::vector<Edge> edges() const;
  /// The kind of each node, those of child graphs included.
  std::vector<NodeKind> kinds_within() const;
  void require_allowed(NodeKind kind) const;

  CUgraph handle() const { return handle_; }
  /// Gives up a graph that the driver may have destroyed, as it does when a capture fails.
  void abandon() { owned_.forget(); }

 private:
  ExplicitGraph(CUgraph graph, bool is_body) : handle_(graph), is_body_(is_body) {}
  CUgraphNode add_node(CUgraphNodeParams& parameters, const Nodes& after);
  CUgraphNode add_kernel(const KernelNode& kernel, const Nodes& after);

  CUgraph handle_ = nullptr;
  Owned<CUgraph> owned_;
  bool is_body_ = false;
};

NodeKind kind_of(CUgraphNode node);

/// A graph made ready to launch. Changing a node needs the graph that it came from to live.
class ExecutableGraph {
 public:
  explicit ExecutableGraph(const ExplicitGraph& graph);

  void launch(CUstream stream) { RP_CUDA(cuGraphLaunch, handle_, stream); }

  /// These affect only later launches.
  void set(CUgraphNode node, const NodeWork& work);
  void set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
    RP_CUDA(cuGraphExecKernelNodeSetParams, handle_, node, launch);
  }
  /// A kernel, memcpy or memset node that is not enabled does nothing.
  void enable(CUgraphNode node, bool enabled);

  CUgraphExec handle() const { return handle_; }

 private:
  Owned<CUgraphExec> handle_;
};

}  // namespace reprise::cuda
