// Puts a plan's launches into a graph: the engine's own, a conditional body, or a caller's.
#pragma once

#include "graphs/execution/cuda/libraries.h"
#include "graphs/execution/executor.h"

namespace reprise::cuda {

/// Keeps its kernel loaded. A graph does not, so whoever owns one holds these beside it.
using Function = std::shared_ptr<std::remove_pointer_t<CUfunction>>;
/// Compiles and loads the kernel, if no one has yet. The context must be current.
Function function_for(const KernelLaunch& launch, Residency& residency);

/// What an executor lends to its graphs.
struct ExecutorResources {
  Residency& residency;
  Libraries& libraries;
  CUstream stream;  // its own
  CUdeviceptr arena, status_word;
  CUdeviceptr cancel_flag;  // loops end early once this word is not 0
};

/// Where a plan's buffers lie. The plan must outlive this.
class PlanAddresses {
 public:
  PlanAddresses(const ExecutorResources& resources, const Plan& plan);
  /// It refers to this object and to `ports`.
  Locator locator(const Ports& ports) const;

 private:
  const Plan& plan_;
  CUdeviceptr status_word_, cancel_flag_;
  std::vector<CUdeviceptr> addresses_;  // for each buffer that is not the caller's
};

struct Emitted {
  struct Kernel {
    CUgraphNode node;
    const KernelLaunch* launch;
    std::unique_ptr<KernelParameters> parameters;
  };
  Nodes last;                       // what follows the plan must follow these
  std::vector<Kernel> kernels;      // our own, whose parameters can be changed
  std::vector<Function> functions;  // these must outlive the graph
};

/// Adds the first `node_count` launches of `plan` behind the nodes `after`. Of an If or a Loop that
/// those leave unfinished, each launch runs once. If a stream is being captured into the graph, it
/// must be given as `capturing`. The context must be current.
Emitted emit_plan(const ExecutorResources& resources, const Plan& plan, size_t node_count,
                  const Locator& locate, ExplicitGraph& graph, Nodes after,
                  CUstream capturing = nullptr);

}  // namespace reprise::cuda
