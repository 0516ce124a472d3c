// cuBLASLt, cuDNN, CUTLASS and external cubins. Each is opened when a plan first calls it.
#pragma once

#include "graphs/execution/cuda/kernel_node.h"
#include "runtime/cuda/capture.h"
#include "runtime/cuda/loaded_kernel.h"

struct cublasLtContext;
struct cudnnContext;

namespace reprise::cuda {

size_t cublaslt_version();
size_t cudnn_version();

class Libraries {
 public:
  /// A call that must run once before it is captured does so on `trial_stream`.
  Libraries(const Device& gpu, CUstream trial_stream) : gpu_(gpu), trial_stream_(trial_stream) {}

  /// These do all that may not happen during a capture, and return the call itself, which
  /// `locate` must outlive. Any thread may prepare a matmul.
  StreamWork prepare(const LtMatmul& matmul, const Locator& locate);
  StreamWork prepare(const CudnnConv& conv, const Locator& locate);
  StreamWork prepare(const CutlassGemm& gemm, const Locator& locate);
  StreamWork prepare(const CubinLaunch& launch, const Locator& locate);
  StreamWork prepare(const CustomLaunch& launch, const Locator& locate);

 private:
  const Device& gpu_;
  CUstream trial_stream_;
  std::map<std::shared_ptr<const CubinKernel>, std::unique_ptr<LoadedKernel>> cubins_;
  std::mutex cublaslt_mutex_;
  std::shared_ptr<cublasLtContext> cublaslt_;
  std::shared_ptr<cudnnContext> cudnn_;
  std::set<std::string> warmed_;  // convolutions that have run once
};

}  // namespace reprise::cuda
