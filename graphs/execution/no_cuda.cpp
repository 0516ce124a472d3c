#include "graphs/execution/decode_loop.h"

namespace reprise {
namespace {

[[noreturn]] void refuse() { fail(Status::kNoDevice, "this build of Reprise has no CUDA support"); }

}  // namespace

Device& supported_gpu(int /*ordinal*/) { refuse(); }
std::string cuda_software() { refuse(); }
std::unique_ptr<Executor> make_cuda_executor(Residency& /*residency*/) { refuse(); }
std::unique_ptr<DecodeLoop> make_decode_loop(const Replay& /*step*/,
                                             const DecodeLoopParts& /*parts*/) {
  refuse();
}

}  // namespace reprise
