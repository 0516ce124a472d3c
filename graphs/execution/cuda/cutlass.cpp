#include "graphs/execution/cuda/libraries.h"
#include "runtime/support/error.h"

namespace reprise::cuda {

StreamWork Libraries::prepare(const CutlassGemm& gemm, const Locator& locate) {
  CutlassOperands operands = gemm.sizes;
  operands.a = as_pointer(locate(gemm.a));
  operands.b = as_pointer(locate(gemm.b));
  operands.bias = as_pointer(locate(gemm.epilogue.bias));
  operands.residual = as_pointer(locate(gemm.epilogue.residual));
  operands.out = as_pointer(locate(gemm.out));
  const CutlassKernel* kernel = gemm.kernel;
  const auto check_cutlass = [=](const char* complaint) {
    require(complaint == nullptr, Status::kInternal, "cutlass/{} failed on {} by {} by {}: {}",
            kernel->name, operands.m, operands.n, operands.k, complaint);
  };
  check_cutlass(unless_exiting([&] { return kernel->load(operands); }));
  return [=](CUstream stream) {
    check_cutlass(unless_exiting([&] { return kernel->launch(operands, stream); }));
  };
}

}  // namespace reprise::cuda
