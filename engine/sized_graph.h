#pragma once

#include "engine/model.h"

namespace reprise {

/// A variant's graph for one set of sizes.
struct SizedGraph {
  std::shared_ptr<Variant> variant;
  Dims symbols;
  std::shared_ptr<const Plan> plan;
  std::unique_ptr<Replay> replay;
  std::shared_future<void> better;  // set while faster kernels are being compiled

  /// Waits for the best kernels.
  void build_best(Model& model, Executor& executor);
  /// Makes do with kernels that are already compiled. A later call takes up the faster ones.
  void make_ready(Model& model, Executor& executor);
};

}  // namespace reprise
