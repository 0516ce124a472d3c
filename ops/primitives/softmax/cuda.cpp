#include "ops/codegen/row_kernel.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

KernelLaunch softmax_kernel(const Problem& problem, int64_t team) {
  const Operand& x = problem.step.inputs[0];
  const Frame frame = row_frame(x.shape, x.dtype);
  KernelWriter writer(problem);
  writer.flag("kLog", problem.as<Softmax>().log);
  writer.flag("kZeroMaskedRows", problem.as<Softmax>().zero_masked_rows);
  writer.formula("Scores", Formula::of_input(x.dtype), frame);
  return finish_row_kernel(writer, problem, frame, team, "softmax/device/softmax.cu",
                           "SoftmaxRows");
}

}  // namespace

std::vector<Candidate> softmax_candidates(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  return row_candidates(problem, row_frame(x.shape, x.dtype), "softmax", softmax_kernel);
}

}  // namespace reprise
