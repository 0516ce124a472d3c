// cuBLASLt, cuDNN, CUTLASS and external cubins. Each is opened when a plan first calls it.
#pragma once

#include "graphs/cuda/kernel_node.h"

struct cublasLtContext;
struct cudnnContext;

namespace reprise::cuda {

struct LoadedCubin {
  Owned<CUmodule> module;
  CUfunction function;
};

size_t cublaslt_version();
size_t cudnn_version();

class Libraries {
 public:
  /// These do all that may not happen during a capture, and return the call itself.
  std::function<void()> prepare(const LtMatmul& matmul, const Locator& locate, CUstream stream);
  std::function<void()> prepare(const CudnnConv& conv, const Locator& locate, CUstream stream);
  std::function<void()> prepare(const CutlassGemm& gemm, const Locator& locate, CUstream stream);
  std::function<void()> prepare(const CubinLaunch& launch, const Locator& locate, CUstream stream);
  std::function<void()> prepare(const CustomLaunch& launch, const Locator& locate, CUstream stream);

 private:
  std::map<std::shared_ptr<const CubinKernel>, LoadedCubin> cubins_;
  std::shared_ptr<cublasLtContext> cublaslt_;
  std::shared_ptr<cudnnContext> cudnn_;
  std::set<std::string> warmed_;  // convolutions that have run once
};

}  // namespace reprise::cuda
