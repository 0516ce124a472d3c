#include "ops/primitives.h"
#include "ops/row_kernel.h"

namespace reprise {
namespace {

Frame frame_of(const Operand& x) {
  Frame frame = row_frame(x.shape, x.dtype);
  if (!x.is_contiguous_along(-1)) frame.width = 1;
  return frame;
}

KernelLaunch reduce_kernel(const Problem& problem, int64_t team) {
  const auto& reduce = problem.as<Reduce>();
  const Operand& x = problem.step.inputs[0];
  KernelWriter writer(problem);
  writer.constant("kFolding", static_cast<int>(reduce.kind));
  writer.constant("kLastIndex", reduce.last_index ? 1 : 0);
  writer.formula("Element", Formula::of_input(x.dtype), frame_of(x));
  return finish_row_kernel(writer, problem, frame_of(x), team, "ops/reduce/device/reduce.cu",
                           "reduce_rows");
}

}  // namespace

std::vector<Candidate> reduce_candidates(const Problem& problem) {
  constexpr int64_t kShortRow = 256;
  const Operand& x = problem.step.inputs[0];
  std::vector<Candidate> candidates = row_candidates(problem, frame_of(x), "reduce", reduce_kernel);
  if (!x.is_contiguous_along(-1) && x.dim(-1).is_constant() && x.dim(-1).hint() <= kShortRow) {
    // Neighbouring rows are what lies side by side here, so a warp should spread across them.
    const Candidate across =
        own_kernel("reduce/across", [](const Problem& p) { return reduce_kernel(p, 2); });
    candidates.insert(candidates.begin(), across);
  }
  return candidates;
}

}  // namespace reprise
