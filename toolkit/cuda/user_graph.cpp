#include "toolkit/cuda/user_graph.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "runtime/support/error.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

}  // namespace

UserGraph::Whole::Whole(Device& gpu) : gpu(gpu) {
  require_gpu(gpu, "a graph");
  const OnGpu current(gpu);
  graphs.emplace_back();
}

void UserGraph::Whole::retire(ExecutableGraph executable) {
  const std::scoped_lock lock(mutex);
  retired.push_back(std::move(executable));
  --executables;
}

void UserGraph::Whole::destroy_retired() {
  const OnGpu current(gpu);
  const std::scoped_lock lock(mutex);
  retired.clear();
}

UserGraph::UserGraph(Device& gpu)
    : whole_(std::make_shared<Whole>(gpu)), graph_(whole_->graphs.front()) {}

ExplicitGraph& UserGraph::graph() const {
  require(!whole_->is_broken, kInvalid, "a capture that failed has broken this graph");
  return graph_;
}

Nodes UserGraph::own(const Nodes& nodes) {
  Nodes distinct;
  for (CUgraphNode node : nodes) {
    if (!known_nodes_.contains(node)) {  // it may have been captured, or added through CUDA
      const Nodes all = graph().nodes();
      known_nodes_.insert(all.begin(), all.end());
    }
    require(known_nodes_.contains(node), kInvalid, "a node to follow is not one of this graph's");
    if (std::ranges::count(distinct, node) == 0) distinct.push_back(node);
  }
  return distinct;
}

void UserGraph::admit(const std::shared_ptr<Storage>& storage) const {
  if (!whole_->is_freed.contains(storage)) storage->require_open();
  require(!is_body() || !storage->device.is_cpu() || storage->kind == MemoryKind::kPinned, kInvalid,
          "CUDA allows only pinned host memory inside a conditional body");
}

CUgraphNode UserGraph::add(const UserNode& node, const Nodes& after) {
  node.require_on(gpu());
  for (const std::shared_ptr<Storage>& storage : node.uses.storages) admit(storage);
  const OnGpu current(gpu());
  CUgraphNode added = graph().add(node.work, own(after));
  known_nodes_.insert(added);
  whole_->uses[added] = node.uses;
  return added;
}

std::pair<CUgraphNode, Array> UserGraph::add_allocation(DType dtype, const Dims& shape,
                                                        const Nodes& after) {
  require(dtype != DType::kString, Status::kUnsupported, "an array cannot hold strings");
  const int64_t bytes = element_count(shape) * size_of(dtype);
  const OnGpu current(gpu());
  const auto [node, address] = graph().add_allocation(std::max<int64_t>(bytes, 1), own(after));
  const Array array = Array::wrap(gpu(), as_pointer(address), dtype, shape, dense_strides(shape),
                                  nullptr, MemoryKind::kDevice);
  array.storage->access = Storage::Access::kInGraph;
  whole_->is_freed[array.storage] = false;
  return {node, array};
}

CUgraphNode UserGraph::add_free(const Array& array, const Nodes& after) {
  graph().require_allowed(NodeKind::kFree);
  const auto found = whole_->is_freed.find(array.storage);
  require(found != whole_->is_freed.end(), kInvalid,
          "a free node takes the array of one of its graph's allocation nodes");
  require(!found->second, kInvalid, "the array already has a free node");
  CUgraphNode node = add({FreeNode{as_address(array.storage->bytes.data())}}, after);
  found->second = true;
  return node;
}

void UserGraph::require_complete(std::string_view purpose) const {
  require(!is_body(), kInvalid, "a conditional body cannot be {}", purpose);
  require(whole_->open_captures == 0, kInvalid, "a graph cannot be {} while it is being captured",
          purpose);
  require(whole_->unused_conditions.empty(), kInvalid,
          "a graph cannot be {} while one of its conditions has no node", purpose);
}

UserNode UserGraph::as_child() const {
  require_complete("a child");
  const OnGpu current(gpu());
  for (const NodeKind kind : graph().kinds_within()) require_allowed_in_child(kind);
  UserNode node{ChildNode{&graph_}, {}, &gpu()};
  for (const auto& [user, uses] : whole_->uses) node.uses.add(uses);
  return node;
}

Condition UserGraph::make_condition(unsigned initial) {
  const OnGpu current(gpu());
  const Condition condition = graph().make_condition(initial);
  whole_->unused_conditions[condition] = graph_.handle();
  return condition;
}

UserGraph::Conditional UserGraph::add_conditional(CUgraphConditionalNodeType type,
                                                  Condition condition, size_t bodies,
                                                  const Nodes& after) {
  constexpr size_t kMostBodies = 1 << 16;
  const auto unused = whole_->unused_conditions.find(condition);
  require(unused != whole_->unused_conditions.end() && unused->second == graph().handle(), kInvalid,
          "a conditional node needs a condition of its own graph, which no other node has");
  require(bodies >= 1 && bodies <= kMostBodies, kInvalid, "a switch has 1 to {} bodies, not {}",
          kMostBodies, bodies);
  const OnGpu current(gpu());
  ExplicitGraph::Conditional added = graph_.add_conditional(type, condition, bodies, own(after));
  whole_->unused_conditions.erase(unused);
  Conditional result{added.node};
  for (ExplicitGraph& body : added.bodies) {
    result.bodies.push_back(std::make_shared<UserGraph>(
        UserGraph(whole_, whole_->graphs.emplace_back(std::move(body)))));
  }
  return result;
}

// The driver draws a graph only into a file.
std::string UserGraph::dot() const {
  const Owned<int> file(memfd_create("graph.dot", MFD_CLOEXEC), [](int own) { close(own); });
  require(file >= 0, Status::kIoError, "cannot make a file in memory for the drawing");
  const std::string path = text("/proc/self/fd/{}", static_cast<int>(file));
  const OnGpu current(gpu());
  RP_CUDA(cuGraphDebugDotPrint, graph().handle(), path.c_str(),
          CU_GRAPH_DEBUG_DOT_FLAGS_CONDITIONAL_NODE_PARAMS);
  std::string drawing;
  std::ifstream written(path);
  std::getline(written, drawing, '\0');
  return drawing;
}

}  // namespace reprise::cuda
