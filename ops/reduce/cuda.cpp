#include <algorithm>

#include "ops/primitives.h"
#include "ops/row_kernel.h"

namespace reprise {
namespace {

Frame frame_of(const Operand& x) {
  Frame frame = row_frame(x.shape, x.dtype);
  if (!x.is_contiguous_along(-1)) frame.width = 1;
  return frame;
}

KernelWriter start_kernel(const Problem& problem) {
  KernelWriter writer(problem);
  writer.constant("kFolding", static_cast<int>(problem.as<Reduce>().kind));
  writer.constant("kLastIndex", problem.as<Reduce>().last_index ? 1 : 0);
  return writer;
}

KernelLaunch rows_kernel(const Problem& problem, int64_t team) {
  const Operand& x = problem.step.inputs[0];
  KernelWriter writer = start_kernel(problem);
  writer.formula("Element", Formula::of_input(x.dtype), frame_of(x));
  return finish_row_kernel(writer, problem, frame_of(x), team, "ops/reduce/device/reduce.cu",
                           "reduce_rows");
}

KernelLaunch columns_kernel(const Problem& given, int64_t team) {
  Step step = given.step;
  Operand& x = step.inputs[0];
  const int last = x.rank() - 1;
  std::swap(x.shape[last - 1], x.shape[last]);
  std::swap(x.strides[last - 1], x.strides[last]);
  const Problem problem = given.with_step(step);
  const Frame frame = row_frame(x.shape, x.dtype);
  // Blocks of 128 to 512 threads, and lines of 64 bytes where that allows.
  const int64_t lanes = std::clamp<int64_t>(4, ceil_div(128, team), ceil_div(512, team));
  const Size count = product(step.outputs[0].shape);

  KernelWriter writer = start_kernel(problem);
  writer.constant("kLanes", lanes);
  writer.constant("kTeam", team);
  writer.size("count", count);
  writer.size("length", x.dim(-2));
  writer.size("columns", x.dim(-1));
  writer.output("out", step.outputs[0]);
  if (step.outputs.size() > 1) writer.output("variance", step.outputs[1]);
  writer.formula("Element", Formula::of_input(x.dtype), frame);
  KernelLaunch launch = writer.finish("ops/reduce/device/columns.cu", "reduce_columns");
  launch.threads = lanes * team;
  launch.grid[0] = ceil_div(problem.value(count), lanes * frame.width);
  return launch;
}

}  // namespace

std::vector<Candidate> reduce_candidates(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const bool goes_down_columns = x.rank() > 1 && x.stride(-2) == 1 && !x.is_contiguous_along(-1);
  if (goes_down_columns || problem.as<Reduce>().kind == Folding::kMoments)
    return row_candidates(problem, frame_of(x), "reduce/columns", columns_kernel);
  return row_candidates(problem, frame_of(x), "reduce", rows_kernel);
}

}  // namespace reprise
