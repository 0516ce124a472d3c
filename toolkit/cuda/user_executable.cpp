#include "toolkit/cuda/user_executable.h"

#include <algorithm>

#include "runtime/support/error.h"
#include "toolkit/submission.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

/// For a call that the driver refuses only because of what the caller has asked.
template <class Call>
decltype(auto) blaming_caller(std::string_view refusal, const Call& call) {
  try {
    return call();
  } catch (const Error& error) {
    if (error.status() != Status::kInternal) throw;
    fail(kInvalid, "{}: {}", refusal, error.what());
  }
}

}  // namespace

ExecutableGraph UserExecutable::instantiate(const UserGraph& graph) {
  graph.require_complete("instantiated");
  UserGraph::Whole& whole = *graph.whole_;
  require(std::ranges::all_of(whole.is_freed, [](const auto& entry) { return entry.second; }),
          kInvalid, "an allocation node of the graph has no free node");
  const OnGpu current(whole.gpu);
  const auto is_unique = [](NodeKind kind) {
    return kind == NodeKind::kAllocation || kind == NodeKind::kConditional;
  };
  require(whole.executables == 0 || std::ranges::none_of(graph.graph().kinds_within(), is_unique),
          kInvalid,
          "CUDA allows a graph with allocation or conditional nodes one executable at a time");
  whole.destroy_retired();
  return blaming_caller("CUDA cannot instantiate the graph",
                        [&] { return ExecutableGraph(graph.graph()); });
}

UserExecutable::UserExecutable(const UserGraph& graph)
    : whole_(*graph.whole_),
      state_(std::make_shared<State>(graph.whole_)),
      lease_(state_),
      executable_(instantiate(graph)) {
  const OnGpu current(whole_.gpu);
  for (const ExplicitGraph& part : whole_.graphs) {
    for (CUgraphNode node : part.nodes()) kinds_[node] = cuda::kind_of(node);
  }
  for (const auto& [storage, is_freed] : whole_.is_freed) allocations_.insert(storage.get());
  ++whole_.executables;
}

UserExecutable::~UserExecutable() { whole_.retire(std::move(executable_)); }

void UserExecutable::launch(reprise::Stream* stream) {
  Submission work(stream, whole_.gpu);
  reprise::Stream& queue = work.stream();
  require(!queue.is_capturing(), kInvalid,
          "a launch cannot be captured; add the graph as a child instead");
  for (const auto& [node, uses] : state_->uses) {
    for (const std::shared_ptr<Storage>& storage : uses.storages) {
      if (storage->access == Storage::Access::kInGraph) continue;
      storage->require_open();
      if (stream == nullptr) storage->lease.lead(queue);
      storage->lease.note(queue);
    }
  }
  lease_.note(queue);
  const OnGpu current(whole_.gpu);
  executable_.launch(handle_of(queue));
  work.finish();
}

NodeKind UserExecutable::kind_of(CUgraphNode node) const {
  const auto found = kinds_.find(node);
  require(found != kinds_.end(), kInvalid, "the node is not part of this executable");
  return found->second;
}

void UserExecutable::set(CUgraphNode node, const UserNode& work) {
  const NodeKind kind = kind_of(node);
  work.require_on(whole_.gpu);
  for (const std::shared_ptr<Storage>& storage : work.uses.storages) {
    if (!allocations_.contains(storage.get())) storage->require_open();
  }
  const OnGpu current(whole_.gpu);
  blaming_caller(text("CUDA cannot make this change to a {} node", kind),
                 [&] { executable_.set(node, work.work); });
  lease_.retire(std::make_shared<Uses>(std::exchange(state_->uses[node], work.uses)));
}

void UserExecutable::enable(CUgraphNode node, bool enabled) {
  kind_of(node);
  const OnGpu current(whole_.gpu);
  executable_.enable(node, enabled);
}

}  // namespace reprise::cuda
