#include "ops/codegen/row_kernel.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

KernelLaunch softmax_kernel(const Problem& problem, int64_t team) {
  const Operand& x = problem.step.inputs[0];
  const Frame frame = row_frame(x.shape, x.dtype);
  KernelWriter writer(problem);
  writer.constant("kLog", problem.as<Softmax>().log ? 1 : 0);
  writer.constant("kZeroMaskedRows", problem.as<Softmax>().zero_masked_rows ? 1 : 0);
  writer.formula("Scores", Formula::of_input(x.dtype), frame);
  return finish_row_kernel(writer, problem, frame, team, "ops/primitives/softmax/device/softmax.cu",
                           "softmax_rows");
}

}  // namespace

std::vector<Candidate> softmax_candidates(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  return row_candidates(problem, row_frame(x.shape, x.dtype), "softmax", softmax_kernel);
}

}  // namespace reprise
