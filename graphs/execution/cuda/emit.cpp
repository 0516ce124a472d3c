#include "graphs/execution/cuda/emit.h"

#include <algorithm>

#include "ops/primitives/control/device/handles.h"
#include "ops/primitives/control/steps.h"
#include "runtime/cuda/capture.h"

namespace reprise::cuda {
namespace {

class Emitter {
 public:
  /// Some of the plan's nodes. In a loop's body, the last of them decides `condition`.
  struct Chain {
    size_t begin, end;
    Condition condition = kNoCondition;
  };

  Emitter(const ExecutorResources& resources, const Plan& plan, const Locator& locate)
      : resources_(resources), plan_(plan), locate_(locate) {}

  // One chain, in the plan's order, which honours all its edges. A chain replays faster than the
  // branching graph that the edges would allow, and its neighbours overlap anyway.
  Nodes add_chain(const Chain& chain, ExplicitGraph& graph, Nodes last, CUstream capturing) {
    std::map<size_t, StreamWork> library_calls;
    for (size_t index = chain.begin; index < chain.end; index = next(index, chain)) {
      std::visit(
          [&]<class Work>(const Work& work) {
            if constexpr (requires { resources_.libraries.prepare(work, locate_); })
              library_calls[index] = resources_.libraries.prepare(work, locate_);
          },
          plan_.nodes[index].launch.work);
    }
    std::vector<Body> bodies;
    Capture capture(capturing, graph);
    for (size_t index = chain.begin; index < chain.end; index = next(index, chain)) {
      if (next(index, chain) > index + 1) {
        last = add_conditional(index, graph, last, bodies);
      } else if (library_calls.contains(index)) {
        last = capture.add(library_calls[index], last);
      } else if (ends_loop(index)) {
        if (last.empty()) last = add_kernel(index, graph, {}, kStayIdle);  // see closing_a_loop
        last = add_kernel(index, graph, last, chain.condition);
      } else {
        last = add_kernel(index, graph, last, kNoCondition);
      }
    }
    capture.end(last);
    // Only now, so that the same green stream can serve them.
    for (Body& body : bodies) add_chain(body.chain, body.graph, {}, nullptr);
    return last;
  }

  std::vector<Emitted::Kernel> kernels;
  std::vector<Function> functions;

 private:
  struct Body {
    Chain chain;
    ExplicitGraph graph;
  };

  const Control* control_at(size_t index) const {
    return control_of(plan_.program->steps[plan_.nodes[index].step]);
  }

  bool ends_loop(size_t index) const {
    const Control* control = control_at(index);
    return control != nullptr && control->kind == Control::Kind::kEndLoop;
  }

  size_t node_of(int step) const {
    return std::ranges::lower_bound(plan_.nodes, step, {}, &Plan::Node::step) - plan_.nodes.begin();
  }

  /// The chain's node after `index`, and after the whole If or Loop if that begins one.
  size_t next(size_t index, const Chain& chain) const {
    if (!begins_regions(control_at(index))) return index + 1;
    const size_t after = node_of(step_after(plan_.program->steps, plan_.nodes[index].step));
    return after <= chain.end ? after : index + 1;
  }

  Nodes add_kernel(size_t index, ExplicitGraph& graph, const Nodes& after, Condition condition) {
    const auto* launch = std::get_if<KernelLaunch>(&plan_.nodes[index].launch.work);
    if (launch == nullptr) return after;  // the end of a branch
    functions.push_back(function_for(*launch, resources_.residency));
    auto parameters =
        std::make_unique<KernelParameters>(*launch, functions.back().get(), locate_, condition);
    const KernelNode kernel = kernel_node(*launch, *parameters, plan_.target);
    CUgraphNode node = graph.add(ends_loop(index) ? closing_a_loop(kernel) : kernel, after);
    kernels.push_back({node, launch, std::move(parameters)});
    return {node};
  }

  Nodes add_conditional(size_t index, ExplicitGraph& graph, const Nodes& after,
                        std::vector<Body>& bodies) {
    const std::vector<Step>& steps = plan_.program->steps;
    const Condition condition = graph.make_condition();
    const Nodes decided = add_kernel(index, graph, after, condition);
    const int first_end = end_of_region(steps, plan_.nodes[index].step);
    const size_t middle = node_of(first_end);
    if (control_at(index)->kind == Control::Kind::kLoop) {
      ExplicitGraph::Conditional loop =
          graph.add_conditional(CU_GRAPH_COND_TYPE_WHILE, condition, 1, decided);
      bodies.push_back({{index + 1, middle + 1, condition}, std::move(loop.bodies[0])});
      return {loop.node};
    }
    ExplicitGraph::Conditional branch =
        graph.add_conditional(CU_GRAPH_COND_TYPE_IF, condition, 2, decided);
    bodies.push_back({{index + 1, middle}, std::move(branch.bodies[0])});
    bodies.push_back(
        {{middle + 1, node_of(end_of_region(steps, first_end))}, std::move(branch.bodies[1])});
    return {branch.node};
  }

  const ExecutorResources& resources_;
  const Plan& plan_;
  const Locator& locate_;
};

}  // namespace

Function function_for(const KernelLaunch& launch, Residency& residency) {
  const std::shared_ptr<Cubin> cubin =
      residency.kernels.cubin(launch.source, residency.target.architecture);
  const std::scoped_lock lock(cubin->mutex);
  if (!cubin->loaded) {
    const auto loaded =
        std::make_shared<LoadedKernel>(residency.device, cubin->image, cubin->entry);
    loaded->allow_shared_bytes(std::max(launch.shared_bytes, launch.spread_bytes));
    cubin->loaded = loaded;
  }
  return {cubin, static_cast<const LoadedKernel*>(cubin->loaded.get())->function()};
}

Emitted emit_plan(const ExecutorResources& resources, const Plan& plan, size_t begin, size_t end,
                  const Locator& locate, ExplicitGraph& graph, Nodes after, CUstream capturing) {
  Emitter emitter(resources, plan, locate);
  Nodes last = emitter.add_chain({begin, end}, graph, std::move(after), capturing);
  return {std::move(last), std::move(emitter.kernels), std::move(emitter.functions)};
}

}  // namespace reprise::cuda
