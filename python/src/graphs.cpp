// Explicit CUDA graphs.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "kernels.h"
#include "number.h"
#include "numpy.h"

namespace reprise::python {
namespace {

struct Graph {
  Handle<rp_graph> handle;
};
/// It keeps its graph alive.
struct Node {
  Handle<rp_node> handle;
};
struct Executable {
  Handle<rp_executable> handle;
};
using Nodes = std::vector<Node>;

struct After {
  explicit After(const Nodes& nodes) {
    for (const Node& node : nodes) handles.push_back(node.handle.get());
  }
  operator rp_after() const { return {handles.data(), handles.size()}; }

  std::vector<rp_node*> handles;
};

template <class Add, class... Args>
Node add(const Graph& graph, const Nodes& after, Add call, Args... arguments) {
  rp_node* node = nullptr;
  check_without_gil([&] { return call(graph.handle.get(), After(after), arguments..., &node); });
  return {Handle<rp_node>(graph.handle, node)};
}

// What the C API takes for each of our values.
rp_array* plain(const Tensor& tensor) { return tensor.get(); }
Number plain(const Number& value) { return value; }
int plain(bool value) { return value ? 1 : 0; }
template <class Owner>
auto plain(const Owner& owner) -> decltype(owner.handle.get()) {
  return owner.handle.get();
}

template <class... Args, class Add, class... Names>
void bind_node(nb::class_<Graph>& graphs, const char* name, Add call, const Names&... names) {
  graphs.def(
      name,
      [call](Graph& self, const Args&... arguments, const Nodes& after) {
        return add(self, after, call, plain(arguments)...);
      },
      names..., nb::kw_only(), "after"_a = nb::tuple());
}

template <class... Args, class Set, class... Names>
void bind_update(nb::class_<Executable>& executables, const char* name, Set call,
                 const Names&... names) {
  executables.def(
      name,
      [call](Executable& self, const Node& node, const Args&... arguments) {
        check(call(plain(self), plain(node), plain(arguments)...));
      },
      "node"_a, names..., kBlocks);
}

rp_status add_fill(rp_graph* graph, rp_after after, rp_array* array, Number value, rp_node** node) {
  return rp_graph_add_memset(graph, after, array, value.for_dtype(rp_array_describe(array)->dtype),
                             node);
}

rp_status set_fill(rp_executable* executable, rp_node* node, rp_array* array, Number value) {
  return rp_executable_set_memset(executable, node, array,
                                  value.for_dtype(rp_array_describe(array)->dtype));
}

void bind_plain_nodes(nb::class_<Graph>& graphs) {
  bind_node<>(graphs, "add_empty", rp_graph_add_empty);
  bind_node<Tensor, Tensor>(graphs, "add_copy", rp_graph_add_memcpy, "to"_a, "source"_a);
  bind_node<Tensor, Number>(graphs, "add_fill", add_fill, "tensor"_a, "value"_a);
  bind_node<Event>(graphs, "add_event_record", rp_graph_add_event_record, "event"_a);
  bind_node<Event>(graphs, "add_event_wait", rp_graph_add_event_wait, "event"_a);
  bind_node<Tensor>(graphs, "add_free", rp_graph_add_free, "tensor"_a);
  bind_node<Graph>(graphs, "add_child", rp_graph_add_child, "child"_a);
  bind_node<Binding>(graphs, "add_model", rp_graph_add_model, "binding"_a);
  graphs
      .def(
          "add_kernel",
          [](Graph& self, const Launch& launch, const Nodes& after) {
            Node node;
            launch.use([&](const rp_launch* view) {
              node = add(self, after, rp_graph_add_kernel, view);
              return RP_OK;
            });
            return node;
          },
          "launch"_a, nb::kw_only(), "after"_a = nb::tuple())
      .def(
          "add_callback",
          [](Graph& self, const Callback::Function& function, const Nodes& after) {
            return add(self, after, rp_graph_add_callback, Callback::call, Callback::hold(function),
                       Callback::release);
          },
          "function"_a, nb::kw_only(), "after"_a = nb::tuple())
      .def(
          "add_allocation",
          [](Graph& self, const Dims& shape, nb::handle dtype, const Nodes& after) {
            rp_array* array = nullptr;
            const Node node = add(self, after, rp_graph_add_allocation, dtype_from(dtype),
                                  shape.size(), shape.data(), &array);
            return std::pair(node, Tensor(array));
          },
          "shape"_a, "dtype"_a = "float32", nb::kw_only(), "after"_a = nb::tuple(),
          "The tensor has memory only for the nodes between this one and its add_free.");
}

Graph own_body(rp_graph* body) { return {own(body, rp_graph_release)}; }

void bind_conditional_nodes(nb::class_<Graph>& graphs) {
  graphs
      .def(
          "condition",
          [](Graph& self, uint32_t initial) {
            Condition condition{};
            check(rp_graph_create_condition(plain(self), initial, &condition.value));
            return condition;
          },
          "initial"_a = 0, "For one node. Each launch resets it to `initial`.")
      .def(
          "add_if",
          [](Graph& self, Condition condition, const Nodes& after) {
            rp_graph* body = nullptr;
            rp_graph* otherwise = nullptr;
            const Node node = add(self, after, rp_graph_add_if, condition.value, &body, &otherwise);
            return std::tuple(node, own_body(body), own_body(otherwise));
          },
          "condition"_a, nb::kw_only(), "after"_a = nb::tuple(),
          "The node, and the two empty graphs between which it chooses.")
      .def(
          "add_switch",
          [](Graph& self, Condition condition, uint16_t count, const Nodes& after) {
            std::vector<rp_graph*> bodies(count);
            const Node node = add(self, after, rp_graph_add_switch, condition.value, bodies.data(),
                                  bodies.size());
            std::vector<Graph> owned(count);
            std::ranges::transform(bodies, owned.begin(), own_body);
            return std::pair(node, owned);
          },
          "condition"_a, "count"_a, nb::kw_only(), "after"_a = nb::tuple())
      .def(
          "add_while",
          [](Graph& self, Condition condition, const Nodes& after) {
            rp_graph* body = nullptr;
            const Node node = add(self, after, rp_graph_add_while, condition.value, &body);
            return std::pair(node, own_body(body));
          },
          "condition"_a, nb::kw_only(), "after"_a = nb::tuple());
}

std::optional<Node> capture(Graph& graph, const nb::typed<nb::callable, nb::object(Stream)>& work,
                            const Nodes& after) {
  const After start(after);
  const Stream stream{make(rp_stream_release, rp_capture_begin, plain(graph), rp_after(start))};
  rp_node* last = nullptr;
  try {
    work(nb::cast(stream, nb::rv_policy::copy));
  } catch (const nb::python_error&) {
    rp_capture_end(plain(stream), nullptr);
    throw;
  }
  check(rp_capture_end(plain(stream), &last));
  if (last == nullptr) return std::nullopt;
  return Node{Handle<rp_node>(graph.handle, last)};
}

void bind_executables(nb::class_<Executable> executables) {
  bind_update<Tensor, Tensor>(executables, "set_copy", rp_executable_set_memcpy, "to"_a,
                              "source"_a);
  bind_update<Tensor, Number>(executables, "set_fill", set_fill, "tensor"_a, "value"_a);
  bind_update<Event>(executables, "set_event", rp_executable_set_event, "event"_a);
  bind_update<Graph>(executables, "set_child", rp_executable_set_child, "child"_a);
  bind_update<bool>(executables, "set_enabled", rp_executable_enable, "enabled"_a);
  executables
      .def(
          "set_kernel",
          [](Executable& self, const Node& node, const Launch& launch) {
            launch.use([&](const rp_launch* view) {
              return rp_executable_set_kernel(plain(self), plain(node), view);
            });
          },
          "node"_a, "launch"_a)
      .def(
          "run",
          [](Executable& self, const Stream* stream) {
            check(rp_executable_launch(plain(self), or_blocking(stream)));
          },
          "stream"_a = nb::none(), kBlocks);
}

}  // namespace

void bind_graphs(nb::module_& module) {
  const nb::class_<Node> nodes(module, "Node");
  nb::class_<Graph> graphs(module, "Graph", "An explicit CUDA graph. It keeps alive all it uses.");
  bind_executables({module, "Executable", "A graph that is ready to run, and to be updated."});
  bind_plain_nodes(graphs);
  bind_conditional_nodes(graphs);
  graphs
      .def(
          "__init__",
          [](Graph* self, const std::string& device) {
            new (self) Graph{make(rp_graph_release, rp_graph_create, device_named(device))};
          },
          "device"_a = "cuda")
      .def("capture", capture, "work"_a, nb::kw_only(), "after"_a = nb::tuple(),
           "Calls `work` with a stream whose work becomes nodes. Gives one that follows them all.")
      .def("dot", [](Graph& self) { return text_from(rp_graph_dot, plain(self)).value(); })
      .def("instantiate", [](Graph& self) {
        return Executable{make(rp_executable_release, rp_graph_instantiate, plain(self))};
      });
}

}  // namespace reprise::python
