#include "graphs/cuda/graph.h"

#include <algorithm>

#include "runtime/cuda/capture.h"

namespace reprise::cuda {
namespace {

bool is_kernel(CUgraphNode node) {
  CUgraphNodeType type{};
  RP_CUDA(cuGraphNodeGetType, node, &type);
  return type == CU_GRAPH_NODE_TYPE_KERNEL;
}

// A kernel that met a host pointer would take the whole context down.
void require_reachable(void* pointer, const Buffer& port) {
  CUdeviceptr address = 0;
  const bool reachable =
      RP_DRIVER(cuPointerGetAttribute)(&address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                       as_address(pointer)) == CUDA_SUCCESS;
  require(reachable, Status::kBadRequest,
          "{} {} is marked as device memory, but this GPU cannot reach it",
          port.kind == Buffer::Kind::kInput ? "input" : "output", port.port);
}

}  // namespace

GraphReplay::GraphReplay(const Workplace& workplace, std::shared_ptr<const Plan> plan,
                         size_t node_count)
    : workplace_(workplace), plan_(std::move(plan)) {
  for (size_t index = 0; index < plan_->buffers.size(); ++index) {
    const Buffer& buffer = plan_->buffers[index];
    addresses_.push_back(buffer.constant
                             ? workplace.gpu.address_of(*buffer.constant)
                             : workplace.arena + std::max<int64_t>(plan_->offsets[index], 0));
    if (!buffer.is_callers()) continue;
    if (plan_->bytes[index] > 0) filled_ports_.push_back(&buffer);
    // Until the first launch patches them, ports point at the arena, which no caller's can.
    std::vector<void*>& side = buffer.kind == Buffer::Kind::kInput ? bound_.inputs : bound_.outputs;
    side.resize(std::max<size_t>(side.size(), buffer.port + 1), as_pointer(workplace.arena));
  }
  CUgraph graph = nullptr;
  RP_CUDA(cuGraphCreate, &graph, 0);
  graph_ = RP_OWN(driver(), graph, cuGraphDestroy);
  emit(node_count);
  CUgraphExec executable = nullptr;
  RP_CUDA(cuGraphInstantiate, &executable, graph_, 0);
  executable_ = RP_OWN(driver(), executable, cuGraphExecDestroy);
}

GraphReplay::~GraphReplay() {
  const Context::Scope scope(workplace_.gpu.context());
  executable_ = {};
  graph_ = {};
}

Locator GraphReplay::locator(const Ports& ports) const {
  return [this, &ports](const Address& address) -> CUdeviceptr {
    if (address.buffer == Address::kNowhere) return 0;
    if (address.buffer == Address::kStatusWord) return workplace_.status_word;
    const Buffer& buffer = plan_->buffers[address.buffer];
    return (buffer.is_callers() ? as_address(ports.of(buffer)) : addresses_[address.buffer]) +
           address.offset;
  };
}

// One chain, in the plan's order, which honours all its edges. A chain replays faster than the
// branching graph that the edges would allow, and its neighbours overlap anyway.
void GraphReplay::emit(size_t node_count) {
  const auto nodes = std::span(plan_->nodes).first(node_count);
  std::vector<std::function<void()>> library_calls(node_count);
  for (size_t index = 0; index < node_count; ++index) {
    std::visit(
        [&]<class Work>(const Work& work) {
          if constexpr (!kSame<Work, KernelLaunch> && !kSame<Work, CpuLaunch>) {
            library_calls[index] =
                workplace_.libraries.prepare(work, locator(bound_), workplace_.capture_stream);
          }
        },
        nodes[index].launch.work);
  }
  Capture capture(workplace_.capture_stream, graph_);
  std::vector<CUgraphNode> last;
  for (size_t index = 0; index < node_count; ++index) {
    const auto* kernel = std::get_if<KernelLaunch>(&nodes[index].launch.work);
    last = kernel != nullptr ? std::vector{add_kernel(*kernel, last)}
                             : capture.add(library_calls[index], last);
  }
  capture.end(last);
}

CUgraphNode GraphReplay::add_kernel(const KernelLaunch& launch,
                                    const std::vector<CUgraphNode>& after) {
  auto parameters =
      std::make_unique<KernelParameters>(launch, workplace_.gpu.function(launch), locator(bound_));
  CUgraphNode node = add_kernel_node(graph_, launch, *parameters, plan_->target);
  for (CUgraphNode earlier : after) {
    CUgraphEdgeData edge{};
    if (plan_->target.has_programmatic_edges() && is_kernel(earlier)) {
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    }
    RP_CUDA(cuGraphAddDependencies, graph_, &earlier, &node, &edge, 1);
  }
  PortReader reader{node, std::move(parameters)};
  for (const int buffer : buffers_of(launch)) {
    if (plan_->buffers[buffer].is_callers()) reader.ports.push_back(&plan_->buffers[buffer]);
  }
  if (!reader.ports.empty()) port_readers_.push_back(std::move(reader));
  return node;
}

void GraphReplay::launch(const Ports& ports, CUstream stream) {
  if (ports != bound_) {
    const auto has_moved = [&](const Buffer* port) { return ports.of(*port) != bound_.of(*port); };
    for (const Buffer* port : filled_ports_) {
      if (has_moved(port)) require_reachable(ports.of(*port), *port);
    }
    try {
      for (const PortReader& reader : port_readers_) {
        if (std::ranges::none_of(reader.ports, has_moved)) continue;
        reader.parameters->relocate(locator(ports));
        RP_CUDA(cuGraphExecKernelNodeSetParams, executable_, reader.node, reader.parameters->get());
      }
    } catch (...) {  // some are patched and some are not, so the next launch must patch all
      std::ranges::fill(bound_.inputs, nullptr);
      std::ranges::fill(bound_.outputs, nullptr);
      throw;
    }
    bound_ = ports;
  }
  RP_CUDA(cuGraphLaunch, executable_, stream);
}

}  // namespace reprise::cuda
