#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

KernelLaunch suppress_kernel(const Problem& problem) {
  constexpr int64_t kThreads = 1024;
  const std::vector<Operand>& inputs = problem.step.inputs;
  const Operand& order = inputs[1];
  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.size("classes", order.dim(1));
  writer.size("count", order.dim(2));
  writer.input("boxes", inputs[0]);
  writer.input("order", order);
  writer.input("eligible", inputs[2]);
  writer.input("threshold", inputs[3]);
  writer.input("most", inputs[4]);
  writer.output("kept", problem.scratch({DType::kFloat32, {product(order.shape), 4}}));
  writer.output("out", problem.step.outputs[0]);
  KernelLaunch launch = writer.finish("suppress/device/suppress.cu", "NonMaxSuppression");
  launch.threads = kThreads;
  launch.grid[0] = order.dim(0) * order.dim(1);
  return launch;
}

}  // namespace

std::vector<Candidate> suppress_candidates(const Problem& /*problem*/) {
  return {own_kernel("suppress", suppress_kernel)};
}

}  // namespace reprise
