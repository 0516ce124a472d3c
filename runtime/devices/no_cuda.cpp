#include "runtime/devices/device.h"
#include "runtime/jit/kernel_source.h"
#include "runtime/support/error.h"
#include "runtime/tensors/tensor_map.h"

namespace reprise {
namespace {

[[noreturn]] void refuse() { fail(Status::kNoDevice, "this build of Reprise has no CUDA support"); }

}  // namespace

std::string compile_cubin(std::span<const NamedSource> /*kernels*/,
                          std::span<const SourceFile> /*files*/, int /*architecture*/) {
  refuse();
}

Device& Device::gpu(int /*ordinal*/) { refuse(); }
int Device::gpu_count() { return 0; }
void encode_tensor_map(const Device& /*gpu*/, const TensorMapLayout& /*layout*/, void* /*map*/) {
  refuse();
}

}  // namespace reprise
