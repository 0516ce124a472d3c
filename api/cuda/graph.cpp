// Building graphs, by hand and by capture, and looking inside them.
#include "api/cuda/graph.h"

#include "api/binding.h"
#include "toolkit/cuda/user_capture.h"

using namespace reprise;
using api::given;
using api::graph_of;
using api::guarded;
using api::produce;
using cuda::UserCapture;

namespace {

cuda::Nodes nodes_of(rp_after after) {
  cuda::Nodes nodes;
  for (rp_node* node : api::list_of(after.nodes, after.count, "after.nodes"))
    nodes.push_back(api::node_of(node));
  return nodes;
}

/// As `produce`, for a result that the caller need not want.
template <class Make>
rp_status produce_node(rp_node** node, const Make& make) {
  rp_node* unwanted = nullptr;
  return produce(node != nullptr ? node : &unwanted, "node",
                 [&] { return api::handle_of(make()); });
}

template <class Make>
rp_status add(rp_graph* graph, rp_after after, rp_node** node, const Make& make) {
  return produce_node(node, [&] {
    const cuda::UserNode work = make();
    return graph_of(graph).add(work, nodes_of(after));
  });
}

CUgraphNode add_conditional(rp_graph* graph, rp_after after, CUgraphConditionalNodeType kind,
                            rp_condition condition, std::span<rp_graph*> bodies) {
  const auto added =
      graph_of(graph).add_conditional(kind, condition, bodies.size(), nodes_of(after));
  for (size_t index = 0; index < bodies.size(); ++index)
    bodies[index] = new rp_graph{added.bodies[index]};
  return added.node;
}

Stream& queue(rp_stream* stream) { return *given(stream, "stream").stream; }

template <class Item, class List>
rp_status list(const rp_graph* graph, Item* items, size_t capacity, size_t* count,
               const List& make) {
  return produce(count, "count", [&] {
    const cuda::OnGpu current(graph_of(graph).gpu());
    const std::vector<Item> all = make(graph_of(graph).graph());
    std::copy_n(all.begin(), std::min(capacity, all.size()),
                api::list_of(items, capacity, "the list").begin());
    return all.size();
  });
}

}  // namespace

rp_status rp_graph_create(rp_device* device, rp_graph** graph) {
  return produce(graph, "graph", [&] {
    return new rp_graph{std::make_shared<cuda::UserGraph>(api::device_of(device))};
  });
}

void rp_graph_release(rp_graph* graph) { delete graph; }

void* rp_graph_native(const rp_graph* graph) {
  void* native = nullptr;
  guarded([&] { native = graph_of(graph).graph().handle(); });
  return native;
}

rp_status rp_graph_add_empty(rp_graph* graph, rp_after after, rp_node** node) {
  return add(graph, after, node, [] { return cuda::UserNode{cuda::EmptyNode{}}; });
}

rp_status rp_graph_add_kernel(rp_graph* graph, rp_after after, const rp_launch* launch,
                              rp_node** node) {
  return produce_node(node, [&] {
    cuda::KernelCall call = api::call_of(launch);
    return graph_of(graph).add(cuda::kernel_node(call), nodes_of(after));
  });
}

rp_status rp_graph_add_memcpy(rp_graph* graph, rp_after after, rp_array* to, const rp_array* from,
                              rp_node** node) {
  return add(graph, after, node,
             [&] { return cuda::memcpy_node(given(to, "to").array, given(from, "from").array); });
}

rp_status rp_graph_add_memset(rp_graph* graph, rp_after after, rp_array* array, double value,
                              rp_node** node) {
  return add(graph, after, node,
             [&] { return cuda::memset_node(given(array, "array").array, value); });
}

rp_status rp_graph_add_callback(rp_graph* graph, rp_after after, rp_callback function, void* user,
                                rp_callback release, rp_node** node) {
  return add(graph, after, node,
             [&] { return cuda::callback_node(api::callback_of(function, user, release)); });
}

rp_status rp_graph_add_event_record(rp_graph* graph, rp_after after, rp_event* event,
                                    rp_node** node) {
  return add(graph, after, node,
             [&] { return cuda::event_node(NodeKind::kEventRecord, given(event, "event").event); });
}

rp_status rp_graph_add_event_wait(rp_graph* graph, rp_after after, rp_event* event,
                                  rp_node** node) {
  return add(graph, after, node,
             [&] { return cuda::event_node(NodeKind::kEventWait, given(event, "event").event); });
}

rp_status rp_graph_add_allocation(rp_graph* graph, rp_after after, rp_dtype dtype, size_t rank,
                                  const int64_t* shape, rp_array** array, rp_node** node) {
  return produce_node(node, [&] {
    given(array, "array") = nullptr;
    const auto [added, memory] = graph_of(graph).add_allocation(
        api::dtype_of(dtype), api::dims_of(shape, rank, "shape"), nodes_of(after));
    *array = api::handle_of(memory);
    return added;
  });
}

rp_status rp_graph_add_free(rp_graph* graph, rp_after after, rp_array* array, rp_node** node) {
  return produce_node(
      node, [&] { return graph_of(graph).add_free(given(array, "array").array, nodes_of(after)); });
}

rp_status rp_graph_add_child(rp_graph* graph, rp_after after, const rp_graph* child,
                             rp_node** node) {
  return add(graph, after, node, [&] { return graph_of(child, "child").as_child(); });
}

rp_status rp_graph_add_model(rp_graph* graph, rp_after after, rp_binding* binding, rp_node** node) {
  return produce_node(node, [&] {
    BoundModel& model = given(binding, "binding").binding;
    return UserCapture::add(given(graph, "graph").graph, nodes_of(after),
                            [&](Stream& stream) { model.enqueue(&stream); });
  });
}

rp_status rp_graph_create_condition(rp_graph* graph, uint32_t initial, rp_condition* condition) {
  return produce(condition, "condition", [&] { return graph_of(graph).make_condition(initial); });
}

rp_status rp_graph_add_if(rp_graph* graph, rp_after after, rp_condition condition, rp_graph** body,
                          rp_graph** else_body, rp_node** node) {
  return produce_node(node, [&] {
    given(body, "body") = nullptr;
    std::vector<rp_graph*> bodies(else_body != nullptr ? 2 : 1);
    CUgraphNode added = add_conditional(graph, after, CU_GRAPH_COND_TYPE_IF, condition, bodies);
    *body = bodies[0];
    if (else_body != nullptr) *else_body = bodies[1];
    return added;
  });
}

rp_status rp_graph_add_switch(rp_graph* graph, rp_after after, rp_condition condition,
                              rp_graph** bodies, size_t body_count, rp_node** node) {
  return produce_node(node, [&] {
    return add_conditional(graph, after, CU_GRAPH_COND_TYPE_SWITCH, condition,
                           api::list_of(bodies, body_count, "bodies"));
  });
}

rp_status rp_graph_add_while(rp_graph* graph, rp_after after, rp_condition condition,
                             rp_graph** body, rp_node** node) {
  return produce_node(node, [&] {
    return add_conditional(graph, after, CU_GRAPH_COND_TYPE_WHILE, condition,
                           api::list_of(body, 1, "body"));
  });
}

rp_status rp_capture_begin(rp_graph* graph, rp_after after, rp_stream** stream) {
  return produce(stream, "stream", [&] {
    return new rp_stream{UserCapture::begin(given(graph, "graph").graph, nodes_of(after))};
  });
}

rp_status rp_capture_fork(rp_stream* stream, rp_stream** branch) {
  return produce(branch, "branch", [&] {
    return new rp_stream{UserCapture::of(queue(stream))->fork(queue(stream))};
  });
}

rp_status rp_capture_last_node(rp_stream* stream, rp_node** node) {
  return produce(node, "node", [&] {
    return api::handle_of(UserCapture::of(queue(stream))->last_node(queue(stream)));
  });
}

rp_status rp_capture_continue(rp_stream* stream, rp_after after) {
  return guarded(
      [&] { UserCapture::of(queue(stream))->continue_after(queue(stream), nodes_of(after)); });
}

rp_status rp_capture_end(rp_stream* stream, rp_node** node) {
  return produce_node(node, [&] { return UserCapture::of(queue(stream))->end(node != nullptr); });
}

rp_status rp_graph_nodes(const rp_graph* graph, rp_node_info* nodes, size_t capacity,
                         size_t* count) {
  return list(graph, nodes, capacity, count, [](const cuda::ExplicitGraph& inside) {
    std::vector<rp_node_info> all;
    for (CUgraphNode node : inside.nodes())
      all.push_back({api::handle_of(node), static_cast<rp_node_kind>(cuda::kind_of(node))});
    return all;
  });
}

rp_status rp_graph_edges(const rp_graph* graph, rp_edge* edges, size_t capacity, size_t* count) {
  return list(graph, edges, capacity, count, [](const cuda::ExplicitGraph& inside) {
    std::vector<rp_edge> all;
    for (const auto& [from, to, is_programmatic] : inside.edges())
      all.push_back({api::handle_of(from), api::handle_of(to), is_programmatic ? 1 : 0});
    return all;
  });
}

rp_status rp_graph_dot(const rp_graph* graph, char** dot) {
  return produce(dot, "dot", [&] { return api::copy_text(graph_of(graph).dot()); });
}
