#pragma once

#include "graphs/cuda/device.h"
#include "graphs/cuda/libraries.h"

namespace reprise::cuda {

/// What an executor lends to its graphs.
struct Workplace {
  Gpu& gpu;
  Libraries& libraries;
  CUstream capture_stream;
  CUdeviceptr arena, status_word;
};

/// A plan as an explicit CUDA graph. The context must be current for all but its destructor.
class GraphReplay final : public Replay {
 public:
  GraphReplay(const Workplace& workplace, std::shared_ptr<const Plan> plan, size_t node_count);
  ~GraphReplay() override;

  /// Patches the kernels whose ports have moved since the last launch.
  void launch(const Ports& ports, CUstream stream);

 private:
  struct PortReader {
    CUgraphNode node;
    std::unique_ptr<KernelParameters> parameters;
    std::vector<const Buffer*> ports;
  };

  Locator locator(const Ports& ports) const;
  void emit(size_t node_count);
  CUgraphNode add_kernel(const KernelLaunch& launch, const std::vector<CUgraphNode>& after);

  Workplace workplace_;
  std::shared_ptr<const Plan> plan_;
  std::vector<CUdeviceptr> addresses_;  // for each buffer that is not the caller's
  Ports bound_;
  std::vector<const Buffer*> filled_ports_;  // those that are not empty
  std::vector<PortReader> port_readers_;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
};

}  // namespace reprise::cuda
