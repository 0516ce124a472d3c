#include "graphs/cuda/emit.h"

#include <algorithm>

#include "runtime/cuda/capture.h"

namespace reprise::cuda {

PlanAddresses::PlanAddresses(const Workplace& workplace, const Plan& plan)
    : plan_(plan), status_word_(workplace.status_word) {
  for (size_t index = 0; index < plan.buffers.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    addresses_.push_back(buffer.constant
                             ? workplace.gpu.address_of(*buffer.constant)
                             : workplace.arena + std::max<int64_t>(plan.offsets[index], 0));
  }
}

Locator PlanAddresses::locator(const Ports& ports) const {
  return [this, &ports](const Address& address) -> CUdeviceptr {
    if (address.buffer == Address::kNowhere) return 0;
    if (address.buffer == Address::kStatusWord) return status_word_;
    const Buffer& buffer = plan_.buffers[address.buffer];
    return (buffer.is_callers() ? as_address(ports.of(buffer)) : addresses_[address.buffer]) +
           address.offset;
  };
}

// One chain, in the plan's order, which honours all its edges. A chain replays faster than the
// branching graph that the edges would allow, and its neighbours overlap anyway.
Emitted emit_plan(const Workplace& workplace, const Plan& plan, size_t node_count,
                  const Locator& locate, ExplicitGraph& graph, Nodes after) {
  std::vector<std::function<void()>> library_calls(node_count);
  for (size_t index = 0; index < node_count; ++index) {
    std::visit(
        [&]<class Work>(const Work& work) {
          if constexpr (requires { workplace.libraries.prepare(work, locate, nullptr); })
            library_calls[index] =
                workplace.libraries.prepare(work, locate, workplace.capture_stream);
        },
        plan.nodes[index].launch.work);
  }
  Emitted emitted{std::move(after)};
  Capture capture(workplace.capture_stream, graph);
  for (size_t index = 0; index < node_count; ++index) {
    if (const auto* launch = std::get_if<KernelLaunch>(&plan.nodes[index].launch.work)) {
      auto parameters =
          std::make_unique<KernelParameters>(*launch, workplace.gpu.function(*launch), locate);
      emitted.last = {graph.add(kernel_node(*launch, *parameters, plan.target), emitted.last)};
      emitted.kernels.push_back({emitted.last[0], launch, std::move(parameters)});
    } else {
      emitted.last = capture.add(library_calls[index], emitted.last);
    }
  }
  capture.end(emitted.last);
  return emitted;
}

}  // namespace reprise::cuda
