#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

KernelLaunch unpack_kernel(const Problem& problem) {
  constexpr int64_t kThreads = 256;
  const auto& unpack = problem.as<Unpack>();
  const std::vector<Operand>& inputs = problem.step.inputs;
  const Operand& out = problem.step.outputs[0];
  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.constant("kBits", unpack.bits);
  writer.flag("kHasZeros", unpack.has_zeros);
  writer.size("count", product(out.shape));
  writer.size("k", out.dim(1));
  writer.size("factors", inputs[1].dim(1));
  writer.input("codes", inputs[0]);
  writer.input("scales", inputs[1]);
  writer.input("zeros", inputs.back());
  writer.output("out", out);
  KernelLaunch launch = writer.finish("unpack/device/unpack.cu", "UnpackWeights");
  launch.threads = kThreads;
  launch.grid[0] = ceil_div(product(out.shape).hint(), 8 * kThreads);
  return launch;
}

}  // namespace

std::vector<Candidate> unpack_candidates(const Problem& /*problem*/) {
  return {own_kernel("unpack", unpack_kernel)};
}

}  // namespace reprise
