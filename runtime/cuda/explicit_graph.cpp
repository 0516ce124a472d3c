#include "runtime/cuda/explicit_graph.h"

#include <algorithm>
#include <span>

#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

NodeKind kind_of(CUgraphNodeType type) {
  switch (type) {
    case CU_GRAPH_NODE_TYPE_EMPTY: return NodeKind::kEmpty;
    case CU_GRAPH_NODE_TYPE_KERNEL: return NodeKind::kKernel;
    case CU_GRAPH_NODE_TYPE_MEMCPY: return NodeKind::kMemcpy;
    case CU_GRAPH_NODE_TYPE_MEMSET: return NodeKind::kMemset;
    case CU_GRAPH_NODE_TYPE_HOST: return NodeKind::kCallback;
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD: return NodeKind::kEventRecord;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT: return NodeKind::kEventWait;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC: return NodeKind::kAllocation;
    case CU_GRAPH_NODE_TYPE_MEM_FREE: return NodeKind::kFree;
    case CU_GRAPH_NODE_TYPE_GRAPH: return NodeKind::kChild;
    case CU_GRAPH_NODE_TYPE_CONDITIONAL: return NodeKind::kConditional;
    default: return NodeKind::kOther;
  }
}

/// Writes a node's work in the driver's terms, which want every unused byte to be 0.
struct Describe {
  CUgraphNodeParams& out;

  void operator()(const EmptyNode& /*node*/) const { out.type = CU_GRAPH_NODE_TYPE_EMPTY; }
  // The two calls that take a kernel read its own struct.
  void operator()(const KernelNode& /*node*/) const { out.type = CU_GRAPH_NODE_TYPE_KERNEL; }
  void operator()(const MemcpyNode& node) const {
    out.type = CU_GRAPH_NODE_TYPE_MEMCPY;
    out.memcpy.copyCtx = current_context();
    CUDA_MEMCPY3D& copy = out.memcpy.copyParams;
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy.srcDevice = node.from;
    copy.dstDevice = node.to;
    copy.WidthInBytes = node.bytes;
    copy.Height = copy.Depth = 1;
  }
  void operator()(const MemsetNode& node) const {
    out.type = CU_GRAPH_NODE_TYPE_MEMSET;
    out.memset = {node.to, 0, node.value, node.element_bytes, node.count, 1, current_context()};
  }
  void operator()(const CallbackNode& node) const {
    out.type = CU_GRAPH_NODE_TYPE_HOST;
    out.host.fn = node.function;
    out.host.userData = node.user;
  }
  void operator()(const EventRecordNode& node) const {
    out.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD;
    out.eventRecord.event = node.event;
  }
  void operator()(const EventWaitNode& node) const {
    out.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT;
    out.eventWait.event = node.event;
  }
  void operator()(const FreeNode& node) const {
    out.type = CU_GRAPH_NODE_TYPE_MEM_FREE;
    out.free.dptr = node.address;
  }
  void operator()(const ChildNode& node) const {
    out.type = CU_GRAPH_NODE_TYPE_GRAPH;
    out.graph.graph = node.graph->handle();
  }
};

CUgraphNodeParams describe(const NodeWork& work) {
  CUgraphNodeParams parameters{};
  std::visit(Describe{parameters}, work);
  return parameters;
}

}  // namespace

NodeKind kind_of(CUgraphNode node) {
  CUgraphNodeType type{};
  RP_CUDA(cuGraphNodeGetType, node, &type);
  return kind_of(type);
}

ExplicitGraph::ExplicitGraph() {
  CUgraph graph = nullptr;
  RP_CUDA(cuGraphCreate, &graph, 0);
  handle_ = owned_ = RP_OWN(driver(), graph, cuGraphDestroy);
}

void ExplicitGraph::require_allowed(NodeKind kind) const {
  if (is_body_) require_allowed_in_body(kind);
}

CUgraphNode ExplicitGraph::add_node(CUgraphNodeParams& parameters, const Nodes& after) {
  require_allowed(kind_of(parameters.type));
  CUgraphNode node = nullptr;
  RP_CUDA(cuGraphAddNode, &node, handle_, after.data(), nullptr, after.size(), &parameters);
  return node;
}

CUgraphNode ExplicitGraph::add(const NodeWork& work, const Nodes& after) {
  if (const auto* kernel = std::get_if<KernelNode>(&work)) return add_kernel(*kernel, after);
  if (const auto* child = std::get_if<ChildNode>(&work)) {
    for (const NodeKind kind : child->graph->kinds_within()) {
      require_allowed_in_child(kind);
      require_allowed(kind);
    }
  }
  CUgraphNodeParams parameters = describe(work);
  return add_node(parameters, after);
}

CUgraphNode ExplicitGraph::add_kernel(const KernelNode& kernel, const Nodes& after) {
  CUgraphNode node = nullptr;
  RP_CUDA(cuGraphAddKernelNode, &node, handle_, nullptr, 0, &kernel.launch);
  CUkernelNodeAttrValue value{};
  if (kernel.cluster != std::array{1U, 1U, 1U}) {
    value.clusterDim = {kernel.cluster[0], kernel.cluster[1], kernel.cluster[2]};
    RP_CUDA(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value);
  }
  if (kernel.prefers_shared_memory) {
    value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
    RP_CUDA(cuGraphKernelNodeSetAttribute, node,
            CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, &value);
  }
  for (CUgraphNode earlier : after) {
    CUgraphEdgeData edge{};
    if (kernel.uses_pdl && kind_of(earlier) == NodeKind::kKernel) {
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    }
    RP_CUDA(cuGraphAddDependencies, handle_, &earlier, &node, &edge, 1);
  }
  return node;
}

ExplicitGraph::Allocation ExplicitGraph::add_allocation(size_t bytes, const Nodes& after) {
  CUgraphNodeParams parameters{.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
  CUmemPoolProps& pool = parameters.alloc.poolProps;
  pool.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  pool.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  RP_CUDA(cuCtxGetDevice, &pool.location.id);
  parameters.alloc.bytesize = bytes;
  CUgraphNode node = add_node(parameters, after);
  return {node, parameters.alloc.dptr};
}

Condition ExplicitGraph::make_condition(std::optional<unsigned> initial) {
  Condition condition = 0;
  RP_CUDA(cuGraphConditionalHandleCreate, &condition, handle_, current_context(),
          initial.value_or(0), initial ? CU_GRAPH_COND_ASSIGN_DEFAULT : 0);
  return condition;
}

ExplicitGraph::Conditional ExplicitGraph::add_conditional(CUgraphConditionalNodeType type,
                                                          Condition condition, unsigned bodies,
                                                          const Nodes& after) {
  CUgraphNodeParams parameters{.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  parameters.conditional = {condition, type, bodies, nullptr, current_context()};
  Conditional added{add_node(parameters, after)};
  for (CUgraph body : std::span(parameters.conditional.phGraph_out, bodies))
    added.bodies.push_back({body, true});
  return added;
}

Nodes ExplicitGraph::nodes() const {
  size_t count = 0;
  RP_CUDA(cuGraphGetNodes, handle_, nullptr, &count);
  Nodes all(count);
  if (count > 0) RP_CUDA(cuGraphGetNodes, handle_, all.data(), &count);
  return all;
}

Nodes ExplicitGraph::followers(CUgraphNode node) const {
  size_t count = 0;
  const auto list = [&](CUgraphNode* nodes, CUgraphEdgeData* edges) {
    node == nullptr ? RP_CUDA(cuGraphGetRootNodes, handle_, nodes, &count)
                    : RP_CUDA(cuGraphNodeGetDependentNodes, node, nodes, edges, &count);
  };
  list(nullptr, nullptr);
  Nodes nodes(count);
  std::vector<CUgraphEdgeData> edges(count);  // the driver will not leave these out
  if (count > 0) list(nodes.data(), edges.data());
  return nodes;
}

std::vector<ExplicitGraph::Edge> ExplicitGraph::edges() const {
  size_t count = 0;
  RP_CUDA(cuGraphGetEdges, handle_, nullptr, nullptr, nullptr, &count);
  Nodes from(count);
  Nodes to(count);
  std::vector<CUgraphEdgeData> data(count);
  if (count > 0) RP_CUDA(cuGraphGetEdges, handle_, from.data(), to.data(), data.data(), &count);
  std::vector<Edge> all;
  for (size_t index = 0; index < count; ++index) {
    all.push_back(
        {from[index], to[index], data[index].type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC});
  }
  return all;
}

std::vector<NodeKind> ExplicitGraph::kinds_within() const {
  std::vector<NodeKind> kinds;
  for (CUgraphNode node : nodes()) {
    if (kinds.emplace_back(kind_of(node)) != NodeKind::kChild) continue;
    CUgraph child = nullptr;
    RP_CUDA(cuGraphChildGraphNodeGetGraph, node, &child);
    std::ranges::copy(borrowed(child).kinds_within(), std::back_inserter(kinds));
  }
  return kinds;
}

ExecutableGraph::ExecutableGraph(const ExplicitGraph& graph) {
  CUgraphExec executable = nullptr;
  RP_CUDA(cuGraphInstantiate, &executable, graph.handle(), 0);
  handle_ = RP_OWN(driver(), executable, cuGraphExecDestroy);
}

void ExecutableGraph::set(CUgraphNode node, const NodeWork& work) {
  CUgraphNodeParams parameters = describe(work);
  require_changeable(kind_of(node), kind_of(parameters.type));
  if (const auto* kernel = std::get_if<KernelNode>(&work)) return set_kernel(node, &kernel->launch);
  RP_CUDA(cuGraphExecNodeSetParams, handle_, node, &parameters);
}

void ExecutableGraph::enable(CUgraphNode node, bool enabled) {
  const NodeKind kind = kind_of(node);
  require(kind == NodeKind::kKernel || kind == NodeKind::kMemcpy || kind == NodeKind::kMemset,
          Status::kInvalidArgument, "CUDA can disable no {} node", kind);
  RP_CUDA(cuGraphNodeSetEnabled, handle_, node, enabled ? 1 : 0);
}

}  // namespace reprise::cuda
