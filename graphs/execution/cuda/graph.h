#pragma once

#include "graphs/execution/cuda/emit.h"

namespace reprise::cuda {

/// A plan as an explicit CUDA graph. The context must be current to make and to enqueue one.
class GraphReplay final : public Replay {
 public:
  GraphReplay(const ExecutorResources& resources, std::shared_ptr<const Plan> plan,
              size_t node_count);
  ~GraphReplay() override;

  /// Patches the kernels whose ports have moved since the last launch.
  void enqueue(const Ports& ports, void* stream) override;
  void capture(const Ports& ports, reprise::Stream& stream) const override;

  const ExecutorResources& resources() const { return resources_; }
  const Plan& plan() const { return *plan_; }

 private:
  struct PortReader {
    CUgraphNode node;
    std::unique_ptr<KernelParameters> parameters;
    std::vector<const Buffer*> ports;
  };

  ExecutorResources resources_;
  std::shared_ptr<const Plan> plan_;
  PlanAddresses addresses_;
  Ports bound_;
  std::vector<const Buffer*> filled_ports_;  // those that are not empty
  std::vector<PortReader> port_readers_;
  std::vector<Function> functions_;
  std::optional<ExplicitGraph> graph_;
  std::optional<ExecutableGraph> executable_;
};

}  // namespace reprise::cuda
