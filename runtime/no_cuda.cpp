#include "runtime/error.h"
#include "runtime/kernel_source.h"
#include "runtime/processor.h"
#include "runtime/tensor_map.h"

namespace reprise {
namespace {

[[noreturn]] void refuse() { fail(Status::kNoDevice, "this build of Reprise has no CUDA support"); }

}  // namespace

std::string compile_cubin(const KernelSource& /*source*/, std::span<const SourceFile> /*files*/,
                          int /*architecture*/) {
  refuse();
}

Processor& Processor::gpu(int /*ordinal*/) { refuse(); }
int Processor::gpu_count() { return 0; }
void encode_tensor_map(const TensorMapLayout& /*layout*/, void* /*map*/) { refuse(); }

}  // namespace reprise
