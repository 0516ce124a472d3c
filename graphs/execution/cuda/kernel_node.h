#pragma once

#include "ops/codegen/launch.h"
#include "runtime/cuda/explicit_graph.h"
#include "runtime/tensors/tensor_map.h"

namespace reprise::cuda {

/// Where an address of the plan is now.
using Locator = std::function<CUdeviceptr(const Address&)>;

inline uint64_t value_of(const Word& word, const Locator& locate) {
  const auto* address = std::get_if<Address>(&word);
  return address != nullptr ? locate(*address) : std::get<int64_t>(word);
}

/// It points into `arguments`.
CUDA_KERNEL_NODE_PARAMS launch_parameters(CUfunction function, const std::array<int64_t, 3>& grid,
                                          int64_t threads, int64_t shared_bytes,
                                          std::span<void*> arguments);

/// A launch's parameters as the driver takes them. They point into this object.
class KernelParameters {
 public:
  KernelParameters(const KernelLaunch& launch, CUfunction function, const Locator& locate);
  KernelParameters(const KernelParameters&) = delete;
  KernelParameters& operator=(const KernelParameters&) = delete;

  /// Looks up each address again. It allocates nothing.
  void relocate(const Locator& locate);
  const CUDA_KERNEL_NODE_PARAMS* get() const { return &parameters_; }

 private:
  const KernelLaunch& launch_;
  std::vector<TensorMapLayout> layouts_;  // each with the address that its map was encoded for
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
