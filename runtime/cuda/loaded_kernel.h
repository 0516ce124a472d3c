#pragma once

#include "runtime/cuda/explicit_graph.h"
#include "runtime/cuda/gpu.h"

namespace reprise::cuda {

/// A kernel of a cubin, loaded on one GPU: ours, a manifest's or the host program's. Any thread may
/// make and destroy one.
class LoadedKernel {
 public:
  /// Fails with kInvalidArgument if the cubin has no such kernel.
  LoadedKernel(const Device& gpu, const std::string& cubin, const std::string& name);
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;
  ~LoadedKernel();

  CUfunction function() const { return function_; }

  /// These need the context to be current.
  void allow_shared_bytes(int64_t bytes);
  int attribute(CUfunction_attribute which) const;
  /// The driver reads as many arguments as the kernel has, whatever it is given.
  std::vector<size_t> parameter_bytes() const;

 private:
  const Device& gpu_;
  Owned<CUmodule> module_;
  CUfunction function_ = nullptr;
};

/// On a stream, in place of a graph. The context must be current.
void launch_kernel(const KernelNode& kernel, CUstream stream);

}  // namespace reprise::cuda
