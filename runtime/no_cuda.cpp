#include "runtime/error.h"
#include "runtime/kernel_cache.h"

namespace reprise {

std::string compile_cubin(const KernelSource& /*source*/, std::span<const SourceFile> /*files*/,
                          int /*architecture*/) {
  fail(Status::kNoDevice, "this build of Reprise has no CUDA support");
}

}  // namespace reprise
