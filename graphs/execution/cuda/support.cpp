// What the installed driver and libraries can do.
#include <algorithm>
#include <future>

#include "graphs/execution/cuda/libraries.h"
#include "graphs/execution/executor.h"
#include "runtime/cuda/nvrtc.h"

namespace reprise {

// A card that we have no kernels for must be refused at load, while the CPU can still be chosen.
Device& supported_gpu(int ordinal) {
  // NVRTC is slow to load, so that overlaps the making of the context.
  std::future<std::vector<int>> known =
      std::async(Device::gpu_count() > 0 ? std::launch::async : std::launch::deferred,
                 cuda::nvrtc_architectures);
  Device& gpu = Device::gpu(ordinal);
  const int architecture = gpu.spec.architecture;
  require(gpu.spec.is_supported(), Status::kNoDevice, "{} is sm_{}, but sm_{} or later is needed",
          gpu.name, architecture, kOldestArchitecture);
  if (std::ranges::count(known.get(), architecture) > 0) return gpu;
  fail(Status::kNoDevice, "{} is sm_{}, which NVRTC {} cannot compile for; a newer NVRTC is needed",
       gpu.name, architecture, cuda::nvrtc_version());
}

std::string cuda_software() {
  const auto version_of = [](size_t (*ask)()) {
    try {
      return std::to_string(ask());
    } catch (const Error&) {
      return std::string("absent");
    }
  };
  int version = 0;
  RP_CUDA(cuDriverGetVersion, &version);
  return text("CUDA {} cuBLASLt {} cuDNN {}", version, version_of(cuda::cublaslt_version),
              version_of(cuda::cudnn_version));
}

}  // namespace reprise
