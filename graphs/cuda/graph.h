#pragma once

#include "graphs/cuda/emit.h"

namespace reprise::cuda {

/// A plan as an explicit CUDA graph. The context must be current for all but its destructor.
class GraphReplay final : public Replay {
 public:
  GraphReplay(const Workplace& workplace, std::shared_ptr<const Plan> plan, size_t node_count);
  ~GraphReplay() override;

  /// Patches the kernels whose ports have moved since the last launch.
  void launch(const Ports& ports, CUstream stream);
  /// Adds the plan's nodes, for these ports, to the capture in progress on `stream`.
  void emit_into_capture(const Ports& ports, CUstream stream) const;

  const Workplace& workplace() const { return workplace_; }
  const Plan& plan() const { return *plan_; }

 private:
  struct PortReader {
    CUgraphNode node;
    std::unique_ptr<KernelParameters> parameters;
    std::vector<const Buffer*> ports;
  };

  Workplace workplace_;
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
