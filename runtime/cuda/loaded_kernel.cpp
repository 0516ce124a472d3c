#include "runtime/cuda/loaded_kernel.h"

#include "runtime/support/error.h"

namespace reprise::cuda {

LoadedKernel::LoadedKernel(const Device& gpu, const std::string& cubin, const std::string& name)
    : gpu_(gpu) {
  const OnGpu current(gpu);
  CUmodule loaded = nullptr;
  RP_CUDA(cuModuleLoadData, &loaded, cubin.data());
  Owned<CUmodule> module = RP_OWN(driver(), loaded, cuModuleUnload);
  const CUresult found = RP_DRIVER(cuModuleGetFunction)(&function_, loaded, name.c_str());
  require(found != CUDA_ERROR_NOT_FOUND, Status::kInvalidArgument,
          "the program has no kernel '{}'; is it extern \"C\"?", name);
  check(found, "cuModuleGetFunction");
  module_ = std::move(module);  // only now, so that a failure unloads it in its context
}

LoadedKernel::~LoadedKernel() {
  const OnGpu current(gpu_);
  module_ = {};
}

void LoadedKernel::allow_shared_bytes(int64_t bytes) {
  RP_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          static_cast<int>(bytes));
}

int LoadedKernel::attribute(CUfunction_attribute which) const {
  int value = 0;
  RP_CUDA(cuFuncGetAttribute, &value, which, function_);
  return value;
}

std::vector<size_t> LoadedKernel::parameter_bytes() const {
  std::vector<size_t> sizes;
  size_t offset = 0;
  size_t size = 0;
  while (RP_DRIVER(cuFuncGetParamInfo)(function_, sizes.size(), &offset, &size) == CUDA_SUCCESS)
    sizes.push_back(size);
  return sizes;
}

void launch_kernel(const KernelNode& kernel, CUstream stream) {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (const auto [x, y, z] = kernel.cluster; x * y * z > 1) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {x, y, z};
  }
  if (kernel.uses_pdl) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUDA_KERNEL_NODE_PARAMS& launch = kernel.launch;
  const CUlaunchConfig config{
      launch.gridDimX,  launch.gridDimY,       launch.gridDimZ, launch.blockDimX,  launch.blockDimY,
      launch.blockDimZ, launch.sharedMemBytes, stream,          attributes.data(), count};
  RP_CUDA(cuLaunchKernelEx, &config, launch.func, launch.kernelParams, nullptr);
}

}  // namespace reprise::cuda
