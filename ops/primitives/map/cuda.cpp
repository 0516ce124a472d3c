#include "ops/primitives/map/cuda.h"

#include <algorithm>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

/// As many trailing axes as can count as one.
int first_column_axis(const Step& step, const Map& map) {
  const int rank = static_cast<int>(map.shape.size());
  const auto merges_from = [&](int axis) {
    return !map.formula.uses_axis(axis) && !map.formula.uses_axis(rank - 1) &&
           std::ranges::all_of(map.formula.terms, [&](const Formula::Term& term) {
             return term.fn != Fn::kInput || step.inputs[term.integer].merged_stride(axis, rank);
           });
  };
  int split = std::max(rank - 1, 0);
  while (split > 0 && step.outputs[0].is_dense() && merges_from(split - 1)) --split;
  return split;
}

KernelLaunch map_kernel(const Problem& problem) {
  constexpr int64_t kThreads = 256;
  const auto& map = problem.as<Map>();
  const Operand& out = problem.step.outputs[0];
  Frame frame{map.shape, first_column_axis(problem.step, map), 1};
  frame.width = vector_width(frame.columns(), 16 / size_of(out.dtype));

  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.flag("kOneRow", frame.rows() == 1);
  writer.size("count", product(map.shape));
  writer.size("columns", frame.columns());
  writer.output("out", out);
  writer.size("gap",
              out.is_dense() ? 0 : out.merged_stride(0, out.rank() - 1).value() - out.dim(-1));
  writer.formula("Element", map.formula, frame);
  KernelLaunch launch = writer.finish("map/device/map.cu", "Elementwise");
  launch.threads = kThreads;
  launch.grid[0] = ceil_div(product(map.shape), kThreads * frame.width);
  return launch;
}

}  // namespace

Launch map_launch(const Problem& problem) { return {kOwnBackend, "map", map_kernel(problem)}; }

Launch copy_launch(const Problem& problem, const Operand& from, const Operand& to) {
  const Step copy{Map{from.shape, Formula::of_input(from.dtype)}, {from}, {to}};
  return map_launch(problem.with_step(copy));
}

std::vector<Candidate> map_candidates(const Problem& /*problem*/) {
  return {own_kernel("map", map_kernel)};
}

}  // namespace reprise
