#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

struct Tiling {
  int64_t warps, split, tiles_m, tiles_n, window;

  int64_t block_n() const { return warps / split * tiles_n * 16; }
};

KernelWriter start_kernel(const Problem& problem, int64_t warps) {
  const auto& gemm = problem.as<GroupedGemm>();
  const Operand& a = problem.step.inputs[GroupedGemm::kA];
  const int64_t width = vector_width(gemm.shape[2]);
  KernelWriter writer(problem);
  writer.alias("Element", a.dtype);
  writer.constant("kWarps", warps);
  writer.constant("kN", gemm.shape[1].hint());
  writer.constant("kK", gemm.shape[2].hint());
  writer.input("groups", problem.step.inputs[GroupedGemm::kGroups]);
  writer.output("out", problem.step.outputs[0]);
  writer.formula("A", Formula::of_input(a.dtype), {a.shape, a.rank() - 1, width});
  writer.formula("Weights", gemm.formula, {gemm.shape, 2, width});
  return writer;
}

Size rows_of(const Problem& problem) {
  return product(problem.step.inputs[GroupedGemm::kGroups].shape);
}

KernelLaunch gemv_kernel(const Problem& problem) {
  constexpr int64_t kWarps = 4;
  constexpr int64_t kColumns = 4;
  KernelWriter writer = start_kernel(problem, kWarps);
  writer.constant("kColumns", kColumns);
  KernelLaunch launch = writer.finish("grouped_gemm/device/grouped_gemv.cu", "GroupedGemv");
  launch.grid = {rows_of(problem), ceil_div(problem.as<GroupedGemm>().shape[1], kWarps * kColumns),
                 1};
  launch.threads = 32 * kWarps;
  return launch;
}

KernelLaunch gemm_kernel(const Problem& problem, const Tiling& tiling) {
  const auto& gemm = problem.as<GroupedGemm>();
  const DType dtype = problem.step.inputs[GroupedGemm::kA].dtype;
  KernelWriter writer = start_kernel(problem, tiling.warps);
  if (is_half_width(dtype)) writer.mma("Mma", *find_mma(dtype));
  writer.constant("kSplitK", tiling.split);
  writer.constant("kTilesM", tiling.tiles_m);
  writer.constant("kTilesN", tiling.tiles_n);
  // Up to sixteen loads for each thread, in rounds of equal length.
  const int64_t steps = ceil_div(gemm.shape[2].hint(), 32 * tiling.split);
  writer.constant("kAhead", ceil_div(steps, ceil_div(steps, 8 / tiling.tiles_n)));
  writer.constant("kWindow", tiling.window);
  writer.size("m", rows_of(problem));
  KernelLaunch launch = writer.finish("grouped_gemm/device/grouped_gemm.cu", "GroupedGemm");
  launch.grid = {gemm.shape[0], ceil_div(gemm.shape[1], tiling.block_n()), 1};
  launch.threads = 32 * tiling.warps;
  return launch;
}

}  // namespace

std::vector<Candidate> grouped_gemm_candidates(const Problem& problem) {
  const int64_t groups = problem.as<GroupedGemm>().shape[0].hint();
  const Operand& a = problem.step.inputs[GroupedGemm::kA];
  const int64_t m = problem.estimate(rows_of(problem));
  std::vector<Tiling> tilings;
  if (m <= 8 * groups) tilings.push_back({8, 8, 1, 1, 1024});
  tilings.push_back({4, 1, is_half_width(a.dtype) ? 8 : 1, 2, 16384});

  std::vector<Candidate> candidates;
  if (m <= groups) candidates.push_back(own_kernel("grouped/gemv", gemv_kernel));
  for (const Tiling& tiling : tilings) {
    candidates.push_back(own_kernel(text("grouped/{}x{}", 8 * tiling.tiles_m, tiling.block_n()),
                                    [=](const Problem& p) { return gemm_kernel(p, tiling); }));
  }
  return candidates;
}

}  // namespace reprise
