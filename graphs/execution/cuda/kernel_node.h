#pragma once

#include "graphs/execution/cuda/locator.h"
#include "runtime/cuda/explicit_graph.h"
#include "runtime/tensors/tensor_map.h"

namespace reprise::cuda {

/// It points into `arguments`.
CUDA_KERNEL_NODE_PARAMS launch_parameters(CUfunction function, const std::array<int64_t, 3>& grid,
                                          int64_t threads, int64_t shared_bytes,
                                          std::span<void*> arguments);

/// A launch's parameters as the driver takes them. They point into this object.
class KernelParameters {
 public:
  KernelParameters(const KernelLaunch& launch, CUfunction function, const Locator& locate,
                   Condition condition = 0);
  KernelParameters(const KernelParameters&) = delete;
  KernelParameters& operator=(const KernelParameters&) = delete;

  /// Looks up each address and size again, and returns whether any changed. It allocates nothing.
  bool update(const Locator& locate);
  const CUDA_KERNEL_NODE_PARAMS* get() const { return &parameters_; }

 private:
  bool update_map(size_t index, const Locator& locate);

  const KernelLaunch& launch_;
  Condition condition_;
  std::vector<TensorMapLayout> layouts_;  // what each map was encoded for
  std::vector<uint64_t> words_;
  std::vector<CUtensorMap> maps_;
  std::vector<void*> pointers_;
  CUDA_KERNEL_NODE_PARAMS parameters_{};
};

/// It points into `parameters`.
KernelNode kernel_node(const KernelLaunch& launch, const KernelParameters& parameters,
                       const Target& target);
/// The last kernel of a WHILE node's body, which must not be the only one, nor use PDL. While
/// processes share an H100 (driver 580), a body with no ordinary edge fails its context within
/// seconds, even in a plain CUDA program whose kernel only counts.
inline KernelNode closing_a_loop(KernelNode node) {
  node.uses_pdl = false;
  return node;
}

}  // namespace reprise::cuda
