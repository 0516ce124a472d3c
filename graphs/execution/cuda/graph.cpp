#include "graphs/execution/cuda/graph.h"

#include <algorithm>
#include <utility>

#include "runtime/cuda/gpu_stream.h"

namespace reprise::cuda {
namespace {

// A kernel that met a host pointer would take the whole context down.
void require_reachable(void* pointer, const Buffer& port) {
  CUdeviceptr address = 0;
  const CUresult result = RP_DRIVER(cuPointerGetAttribute)(
      &address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, as_address(pointer));
  if (is_fatal(result)) check(result, "cuPointerGetAttribute");
  require(result == CUDA_SUCCESS, Status::kBadRequest,
          "{} {} is marked as device memory, but this GPU cannot reach it",
          port.kind == Buffer::Kind::kInput ? "input" : "output", port.port);
}

}  // namespace

GraphReplay::GraphReplay(const ExecutorResources& resources, std::shared_ptr<const Plan> plan,
                         size_t node_count)
    : resources_(resources),
      plan_(std::move(plan)),
      addresses_(resources, *plan_),
      graph_(std::in_place) {
  for (size_t index = 0; index < plan_->buffers.size(); ++index) {
    const Buffer& buffer = plan_->buffers[index];
    if (!buffer.is_callers()) continue;
    if (plan_->bytes[index] > 0) filled_ports_.push_back(&buffer);
    // Until the first launch patches them, ports point at the arena, which no caller's can.
    std::vector<void*>& side = buffer.kind == Buffer::Kind::kInput ? bound_.inputs : bound_.outputs;
    side.resize(std::max<size_t>(side.size(), buffer.port + 1), as_pointer(resources.arena));
  }
  Emitted emitted =
      emit_plan(resources, *plan_, node_count, addresses_.locator(bound_), *graph_, {});
  functions_ = std::move(emitted.functions);
  for (Emitted::Kernel& kernel : emitted.kernels) {
    PortReader reader{kernel.node, std::move(kernel.parameters)};
    for (const int buffer : buffers_of(*kernel.launch)) {
      if (plan_->buffers[buffer].is_callers()) reader.ports.push_back(&plan_->buffers[buffer]);
    }
    if (!reader.ports.empty()) port_readers_.push_back(std::move(reader));
  }
  executable_.emplace(*graph_);
}

GraphReplay::~GraphReplay() {
  const OnGpu current(resources_.residency.device);
  executable_.reset();
  graph_.reset();
}

void GraphReplay::capture(const Ports& ports, reprise::Stream& stream) const {
  const OnGpu current(stream.device);
  const CapturePoint point = capture_point(handle_of(stream));
  ExplicitGraph graph = ExplicitGraph::borrowed(point.graph);
  emit_plan(resources_, *plan_, plan_->nodes.size(), addresses_.locator(ports), graph, point.after,
            handle_of(stream));
}

void GraphReplay::enqueue(const Ports& ports, void* stream) {
  if (ports != bound_) {
    const auto has_moved = [&](const Buffer* port) { return ports.of(*port) != bound_.of(*port); };
    for (const Buffer* port : filled_ports_) {
      if (has_moved(port)) require_reachable(ports.of(*port), *port);
    }
    try {
      for (const PortReader& reader : port_readers_) {
        if (std::ranges::none_of(reader.ports, has_moved)) continue;
        reader.parameters->relocate(addresses_.locator(ports));
        executable_->set_kernel(reader.node, reader.parameters->get());
      }
    } catch (...) {  // some are patched and some are not, so the next launch must patch all
      std::ranges::fill(bound_.inputs, nullptr);
      std::ranges::fill(bound_.outputs, nullptr);
      throw;
    }
    bound_ = ports;
  }
  executable_->launch(static_cast<CUstream>(stream));
}

}  // namespace reprise::cuda
