#include "graphs/device.h"

namespace reprise {

std::unique_ptr<Device> open_cuda_device(int /*ordinal*/, bool /*portable*/,
                                         KernelCache& /*kernels*/) {
  fail(Status::kNoDevice, "this build of Reprise has no CUDA support");
}

}  // namespace reprise
