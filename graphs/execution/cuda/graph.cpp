#include "graphs/execution/cuda/graph.h"

#include <algorithm>
#include <utility>

#include "ops/primitives/control/steps.h"
#include "runtime/cuda/gpu_stream.h"

namespace reprise::cuda {
namespace {

/// Until the first launch patches them, ports point at the arena, which no caller's can.
Ports placeholders(const Plan& plan, CUdeviceptr arena) {
  Ports ports;
  for (const Buffer& buffer : plan.buffers) {
    if (!buffer.is_callers()) continue;
    std::vector<void*>& side = buffer.kind == Buffer::Kind::kInput ? ports.inputs : ports.outputs;
    side.resize(std::max<size_t>(side.size(), buffer.port + 1), as_pointer(arena));
  }
  return ports;
}

}  // namespace

GraphReplay::GraphReplay(const ExecutorResources& resources, std::shared_ptr<const Plan> plan,
                         size_t node_count, Sizes sizes)
    : resources_(resources),
      plan_(std::move(plan)),
      locate_(*plan_, resources.residency, resources.memory,
              placeholders(*plan_, resources.memory.arena)) {
  for (int buffer = 0; buffer < std::ssize(plan_->buffers); ++buffer) {
    if (plan_->buffers[buffer].is_callers()) port_buffers_.push_back(buffer);
  }
  sizes == Sizes::kAny ? add_segments() : add_graph(0, node_count, sizes);
}

GraphReplay::~GraphReplay() {
  const OnGpu current(resources_.residency.device);
  segments_.clear();
}

void GraphReplay::add_graph(size_t begin, size_t end, Sizes sizes) {
  Segment& segment = segments_.emplace_back();
  Emitted emitted = emit_plan(resources_, *plan_, begin, end, locate_, segment.graph.emplace(), {});
  segment.functions = std::move(emitted.functions);
  const auto is_port = [&](int buffer) { return plan_->buffers[buffer].is_callers(); };
  for (Emitted::Kernel& kernel : emitted.kernels) {
    if (sizes == Sizes::kAny || std::ranges::any_of(buffers_of(*kernel.launch), is_port))
      segment.kernels.push_back(std::move(kernel));
  }
  segment.executable.emplace(*segment.graph);
}

// The first graph is short, so that the device starts soon. The later ones are longer, since PDL
// does not reach from one to the next.
void GraphReplay::add_segments() {
  constexpr size_t kFirstLength = 8;
  constexpr size_t kLongest = 64;
  const std::vector<Plan::Node>& nodes = plan_->nodes;
  const auto matmul_at = [&](size_t node) {
    return std::get_if<LtMatmul>(&nodes[node].launch.work);
  };
  for (size_t begin = 0, end = 0; begin < nodes.size(); begin = end) {
    if (matmul_at(begin) != nullptr) {
      segments_.emplace_back().matmul = matmul_at(end++);
      continue;
    }
    const size_t length = std::min(kFirstLength + begin / 2, kLongest);
    for (int regions_end = 0; end < nodes.size() && matmul_at(end) == nullptr; ++end) {
      const int step = nodes[end].step;
      if (step < regions_end) continue;
      if (end >= begin + length) break;
      if (begins_regions(control_of(plan_->program->steps[step])))
        regions_end = step_after(plan_->program->steps, step);
    }
    add_graph(begin, end, Sizes::kAny);
  }
}

void GraphReplay::capture(const Ports& ports, reprise::Stream& stream) const {
  const OnGpu current(stream.device);
  const CapturePoint point = capture_point(handle_of(stream));
  ExplicitGraph graph = ExplicitGraph::borrowed(point.graph);
  Locator locate = locate_;
  locate.ports = ports;
  emit_plan(resources_, *plan_, 0, plan_->nodes.size(), locate, graph, point.after,
            handle_of(stream));
}

void GraphReplay::resize(std::shared_ptr<const Sizing> sizing, CUdeviceptr arena) {
  is_resized_ |= sizing != locate_.resized || arena != locate_.memory.arena;
  locate_.resized = std::move(sizing);
  locate_.memory.arena = arena;
}

// A kernel that met a host pointer would take the whole context down.
void GraphReplay::require_reachable(const Ports& ports) const {
  for (const int buffer : port_buffers_) {
    const Buffer& port = plan_->buffers[buffer];
    if (locate_.sizing().bytes[buffer] == 0 || ports.of(port) == locate_.ports.of(port)) continue;
    CUdeviceptr address = 0;
    const CUresult result = RP_DRIVER(cuPointerGetAttribute)(
        &address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, as_address(ports.of(port)));
    if (is_fatal(result)) check(result, "cuPointerGetAttribute");
    require(result == CUDA_SUCCESS, Status::kBadRequest,
            "{} {} is marked as device memory, but this GPU cannot reach it",
            port.kind == Buffer::Kind::kInput ? "input" : "output", port.port);
  }
}

void GraphReplay::patch(Segment& segment, bool is_stale) {
  if (segment.matmul != nullptr && (is_resized_ || is_stale))
    segment.call = resources_.libraries.prepare(*segment.matmul, locate_);
  for (const Emitted::Kernel& kernel : segment.kernels) {
    if (kernel.parameters->update(locate_) || is_stale)
      segment.executable->set_kernel(kernel.node, kernel.parameters->get());
  }
}

void GraphReplay::enqueue(const Ports& ports, void* stream) {
  const bool has_moved = ports != locate_.ports;
  if (has_moved) {
    require_reachable(ports);
    locate_.ports = ports;
  }
  const bool is_stale = std::exchange(has_failed_, true);
  for (Segment& segment : segments_) {
    if (has_moved || is_resized_ || is_stale) patch(segment, is_stale);
    segment.executable ? segment.executable->launch(static_cast<CUstream>(stream))
                       : segment.call(static_cast<CUstream>(stream));
  }
  is_resized_ = has_failed_ = false;
}

}  // namespace reprise::cuda
