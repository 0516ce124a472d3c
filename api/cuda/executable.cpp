#include "api/cuda/graph.h"
#include "toolkit/cuda/user_executable.h"

using namespace reprise;
using api::given;
using api::guarded;
using api::node_of;

struct rp_executable {
  cuda::UserExecutable executable;
};

namespace {

cuda::UserExecutable& inside(rp_executable* executable) {
  return given(executable, "executable").executable;
}

template <class Make>
rp_status set(rp_executable* executable, rp_node* node, const Make& make) {
  return guarded([&] {
    const cuda::UserNode work = make();
    inside(executable).set(node_of(node), work);
  });
}

}  // namespace

rp_status rp_graph_instantiate(rp_graph* graph, rp_executable** executable) {
  return api::produce(executable, "executable", [&] {
    return new rp_executable{cuda::UserExecutable(api::graph_of(graph))};
  });
}

void rp_executable_release(rp_executable* executable) { delete executable; }

rp_status rp_executable_launch(rp_executable* executable, rp_stream* stream) {
  return guarded([&] { inside(executable).launch(api::stream_of(stream)); });
}

rp_status rp_executable_set_kernel(rp_executable* executable, rp_node* node,
                                   const rp_launch* launch) {
  return guarded([&] {
    cuda::KernelCall call = api::call_of(launch);
    inside(executable).set(node_of(node), cuda::kernel_node(call));
  });
}

rp_status rp_executable_set_memcpy(rp_executable* executable, rp_node* node, rp_array* to,
                                   const rp_array* from) {
  return set(executable, node,
             [&] { return cuda::memcpy_node(given(to, "to").array, given(from, "from").array); });
}

rp_status rp_executable_set_memset(rp_executable* executable, rp_node* node, rp_array* array,
                                   double value) {
  return set(executable, node,
             [&] { return cuda::memset_node(given(array, "array").array, value); });
}

rp_status rp_executable_set_callback(rp_executable* executable, rp_node* node, rp_callback function,
                                     void* user, rp_callback release) {
  return set(executable, node,
             [&] { return cuda::callback_node(api::callback_of(function, user, release)); });
}

rp_status rp_executable_set_event(rp_executable* executable, rp_node* node, rp_event* event) {
  return set(executable, node, [&] {
    return cuda::event_node(inside(executable).kind_of(node_of(node)), given(event, "event").event);
  });
}

rp_status rp_executable_set_child(rp_executable* executable, rp_node* node, const rp_graph* child) {
  return set(executable, node, [&] { return api::graph_of(child, "child").as_child(); });
}

rp_status rp_executable_enable(rp_executable* executable, rp_node* node, int enabled) {
  return guarded([&] { inside(executable).enable(node_of(node), enabled != 0); });
}
