#include "toolkit/cuda/user_node.h"

#include "runtime/support/error.h"
#include "toolkit/cuda/elements.h"
#include "toolkit/transfer.h"

namespace reprise::cuda {
namespace {

constexpr Status kInvalid = Status::kInvalidArgument;

void require_target(const Array& to, std::string_view role) {
  to.require_dense(role);
  to.require_writable(role);
  require(to.count() > 0, kInvalid, "{} is empty, which CUDA does not allow", role);
}

}  // namespace

void Uses::add(const Uses& more) {
  things.insert(things.end(), more.things.begin(), more.things.end());
  storages.insert(more.storages.begin(), more.storages.end());
}

void UserNode::require_on(const Device& graphs_gpu) const {
  if (gpu != nullptr && gpu != &graphs_gpu)
    fail(kInvalid, "the graph is on {}, but the node's work is on {}", graphs_gpu, *gpu);
}

UserNode kernel_node(KernelCall& call) {
  UserNode node{call.node(), Uses{.things = {call.kernel}}, &call.kernel->gpu};
  for (const KernelCall::Argument& argument : call.arguments) {
    if (argument.array) node.uses.storages.insert(argument.array->storage);
  }
  return node;
}

UserNode memcpy_node(const Array& to, const Array& from) {
  require_target(to, "the target of a memcpy node");
  from.require_dense("the source of a memcpy node");
  require(to.dtype == from.dtype && to.count() == from.count(), kInvalid,
          "a memcpy node cannot turn {} {} into {} {}", from.dtype, from.shape, to.dtype, to.shape);
  require(!to.overlaps(from), kInvalid, "the arrays of a memcpy node overlap");
  return {MemcpyNode{as_address(to.data), as_address(from.data), static_cast<size_t>(to.bytes())},
          Uses{.storages = {to.storage, from.storage}}};
}

UserNode memset_node(const Array& to, double value) {
  require_target(to, "the target of a memset node");
  require_fill_value(value, to.dtype);
  const std::optional<MemsetNode> memset = as_memset(to, value);
  if (!memset) {
    fail(kInvalid, "a memset node repeats at most 4 bytes, so it cannot write {} as {}", value,
         to.dtype);
  }
  return {*memset, Uses{.storages = {to.storage}}, &to.device()};
}

UserNode callback_node(std::function<void()> function) {
  const auto kept = std::make_shared<std::function<void()>>(std::move(function));
  return {CallbackNode{call_function, kept.get()}, Uses{.things = {kept}}};
}

UserNode event_node(NodeKind kind, const std::shared_ptr<reprise::Event>& event) {
  require_gpu(event->device, "the event of a node");
  if (kind == NodeKind::kEventWait)
    return {EventWaitNode{handle_of(*event)}, Uses{.things = {event}}};
  return {EventRecordNode{handle_of(*event)}, Uses{.things = {event}}, &event->device};
}

}  // namespace reprise::cuda
