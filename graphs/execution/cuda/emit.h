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
  ExecutorMemory memory;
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

/// Adds the launches [begin, end) of `plan` behind the nodes `after`. Of an If or a Loop that
/// those leave unfinished, each launch runs once. If a stream is being captured into the graph, it
/// must be given as `capturing`. The context must be current.
Emitted emit_plan(const ExecutorResources& resources, const Plan& plan, size_t begin, size_t end,
                  const Locator& locate, ExplicitGraph& graph, Nodes after,
                  CUstream capturing = nullptr);

}  // namespace reprise::cuda
