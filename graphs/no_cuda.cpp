#include "graphs/token_loop.h"

namespace reprise {

std::unique_ptr<Device> open_cuda_device(int /*ordinal*/, bool /*portable*/,
                                         KernelCache& /*kernels*/) {
  fail(Status::kNoDevice, "this build of Reprise has no CUDA support");
}

std::unique_ptr<TokenLoop> make_token_loop(const Replay& /*step*/,
                                           const TokenLoopParts& /*parts*/) {
  fail(Status::kNoDevice, "a token loop needs a GPU");
}

}  // namespace reprise
