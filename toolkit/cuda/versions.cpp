#include <array>

#include "graphs/execution/cuda/libraries.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/support/error.h"
#include "toolkit/devices_report.h"

namespace reprise {
namespace {

std::string cuda_style(int version) { return text("{}.{}", version / 1000, version % 1000 / 10); }

std::string library_style(size_t version) {
  return text("{}.{}.{}", version / 10000, version % 10000 / 100, version % 100);
}

// NVML comes with the driver, but its header is not among those that the build needs.
std::string driver_release() {
  static const SharedLibrary nvml("libnvidia-ml.so.1");
  const auto start = reinterpret_cast<int (*)()>(nvml.symbol("nvmlInit_v2"));
  const auto stop = reinterpret_cast<int (*)()>(nvml.symbol("nvmlShutdown"));
  const auto ask =
      reinterpret_cast<int (*)(char*, unsigned)>(nvml.symbol("nvmlSystemGetDriverVersion"));
  require(start() == 0, Status::kNoDevice, "NVML cannot start");
  std::array<char, 80> release{};
  const int result = ask(release.data(), release.size());
  stop();
  require(result == 0, Status::kNoDevice, "NVML cannot tell the driver's version");
  return release.data();
}

}  // namespace

std::string cuda_version(CudaPart part) {
  switch (part) {
    case CudaPart::kHeaders: return cuda_style(CUDA_VERSION);
    case CudaPart::kDriverRelease: return driver_release();
    case CudaPart::kNvrtc: return cuda::nvrtc_version();
    case CudaPart::kCublasLt: return library_style(cuda::cublaslt_version());
    case CudaPart::kCudnn: return library_style(cuda::cudnn_version());
    case CudaPart::kDriver: break;
  }
  int version = 0;
  RP_CUDA(cuDriverGetVersion, &version);
  return cuda_style(version);
}

}  // namespace reprise
