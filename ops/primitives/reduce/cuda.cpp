#include <algorithm>
#include <cmath>

#include "ops/codegen/row_kernel.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

Frame frame_of(const Problem& problem) {
  if (const std::optional<Map>& map = problem.as<Reduce>().source)
    return {map->shape, static_cast<int>(map->shape.size()) - 1, 1};
  const Operand& x = problem.step.inputs[0];
  Frame frame = row_frame(x.shape, x.dtype);
  if (!x.is_contiguous_along(-1)) frame.width = 1;
  return frame;
}

KernelWriter start_kernel(const Problem& problem) {
  KernelWriter writer(problem);
  writer.constant("kFolding", static_cast<int>(problem.as<Reduce>().kind));
  writer.flag("kLastIndex", problem.as<Reduce>().last_index);
  return writer;
}

KernelLaunch rows_kernel(const Problem& problem, int64_t team) {
  const std::optional<Map>& map = problem.as<Reduce>().source;
  const Frame frame = frame_of(problem);
  KernelWriter writer = start_kernel(problem);
  writer.formula("Element", map ? map->formula : Formula::of_input(problem.step.inputs[0].dtype),
                 frame);
  return finish_row_kernel(writer, problem, frame, team, "reduce/device/reduce.cu", "ReduceRows");
}

KernelLaunch columns_kernel(const Problem& given, int64_t team) {
  Step step = given.step;
  Operand& x = step.inputs[0];
  const int last = x.rank() - 1;
  std::swap(x.shape[last - 1], x.shape[last]);
  std::swap(x.strides[last - 1], x.strides[last]);
  const Problem problem = given.with_step(step);
  // Narrow vectors leave each thread few parts to merge at the end.
  const Frame frame{x.shape, last, vector_width(x.dim(-1), size_of(x.dtype) < 8 ? 2 : 1)};
  const int64_t lanes = std::min(1024 / team, std::max<int64_t>(16, 128 / team));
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
  KernelLaunch launch = writer.finish("reduce/device/columns.cu", "ReduceColumns");
  launch.threads = lanes * team;
  launch.grid[0] = ceil_div(count, lanes * frame.width);
  return launch;
}

std::vector<Candidate> column_candidates(const Problem& problem) {
  constexpr int64_t kStepsPerThread = 8;
  const Size& length = problem.step.inputs[0].dim(-1);
  // A few sizes serve all dynamic lengths, so that a new length finds its kernel compiled.
  Dims teams = length.is_constant() ? Dims{1, 2, 4, 8, 16, 32, 64} : Dims{8, 64};
  teams.push_back(256);
  // The largest team reads single sectors, which pays only where few results leave most SMs idle.
  const bool has_few = problem.estimate(product(problem.step.outputs[0].shape)) <=
                       8 * int64_t{problem.target.multiprocessors};
  const auto wanted = static_cast<double>(
      std::min<int64_t>(ceil_div(problem.estimate(length), kStepsPerThread), has_few ? 256 : 64));
  std::ranges::stable_sort(teams, {}, [&](int64_t team) {
    return std::abs(std::log(static_cast<double>(team) / wanted));
  });
  std::vector<Candidate> candidates;
  for (const int64_t team : teams) {
    candidates.push_back(own_kernel(text("reduce/columns/{}", team),
                                    [team](const Problem& p) { return columns_kernel(p, team); }));
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> reduce_candidates(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const auto& reduce = problem.as<Reduce>();
  const bool goes_down_columns =
      !reduce.source && x.rank() > 1 && x.stride(-2) == 1 && !x.is_contiguous_along(-1);
  if (goes_down_columns || reduce.kind == Folding::kMoments) return column_candidates(problem);
  return row_candidates(problem, frame_of(problem), "reduce", rows_kernel);
}

}  // namespace reprise
