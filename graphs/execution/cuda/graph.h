#pragma once

#include "graphs/execution/cuda/emit.h"

namespace reprise::cuda {

/// A plan as explicit CUDA graphs. The context must be current to make and to enqueue one.
///
/// At its own sizes a plan is one graph. For any sizes it is several, with its library calls
/// between them, so that each is patched while the device runs those before it.
class GraphReplay final : public Replay {
 public:
  GraphReplay(const ExecutorResources& resources, std::shared_ptr<const Plan> plan,
              size_t node_count, Sizes sizes);
  ~GraphReplay() override;

  /// For the next launches. Its graphs must be for any sizes.
  void resize(std::shared_ptr<const Sizing> sizing, CUdeviceptr arena);
  /// Patches the kernels whose ports or sizes have changed since the last launch.
  void enqueue(const Ports& ports, void* stream) override;
  void capture(const Ports& ports, reprise::Stream& stream) const override;

  const ExecutorResources& resources() const { return resources_; }
  const Plan& plan() const { return *plan_; }

 private:
  struct Segment {
    std::vector<Emitted::Kernel> kernels;  // those that may need patching
    std::vector<Function> functions;
    std::optional<ExplicitGraph> graph;
    std::optional<ExecutableGraph> executable;
    // Or else:
    const LtMatmul* matmul = nullptr;
    StreamWork call;
  };

  void add_graph(size_t begin, size_t end, Sizes sizes);
  void add_segments();
  void require_reachable(const Ports& ports) const;
  void patch(Segment& segment, bool is_stale);

  ExecutorResources resources_;
  std::shared_ptr<const Plan> plan_;
  Locator locate_;
  std::vector<int> port_buffers_;
  std::vector<Segment> segments_;
  bool is_resized_ = false;  // since the last launch
  bool has_failed_ = false;  // some kernels are patched, and some are not
};

}  // namespace reprise::cuda
