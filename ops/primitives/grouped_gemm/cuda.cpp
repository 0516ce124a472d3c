#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

struct Tiling {
  int64_t warps, split, tiles_m, tiles_n, window;
  bool by_row = false;

  int64_t block_n() const { return warps / split * tiles_n * 16; }
};

KernelLaunch grouped_kernel(const Problem& problem, const Tiling& tiling) {
  const auto& gemm = problem.as<GroupedGemm>();
  const Operand& a = problem.step.inputs[GroupedGemm::kA];
  const Operand& groups = problem.step.inputs[GroupedGemm::kGroups];
  const int64_t width = vector_width(gemm.shape[2]);
  KernelWriter writer(problem);
  writer.alias("Element", a.dtype);
  if (is_half_width(a.dtype)) writer.mma("Mma", *find_mma(a.dtype));
  writer.constant("kWarps", tiling.warps);
  writer.constant("kSplitK", tiling.split);
  writer.constant("kTilesM", tiling.tiles_m);
  writer.constant("kTilesN", tiling.tiles_n);
  // Sixteen loads in flight for each thread, in rounds of equal length.
  const int64_t steps = ceil_div(gemm.shape[2].hint(), 32 * tiling.split);
  writer.constant("kAhead", ceil_div(steps, ceil_div(steps, 8 / tiling.tiles_n)));
  writer.constant("kWindow", tiling.window);
  writer.flag("kByRow", tiling.by_row);
  writer.constant("kN", gemm.shape[1].hint());
  writer.constant("kK", gemm.shape[2].hint());
  writer.size("m", product(groups.shape));
  writer.input("groups", groups);
  writer.output("out", problem.step.outputs[0]);
  writer.formula("A", Formula::of_input(a.dtype), {a.shape, a.rank() - 1, width});
  writer.formula("Weights", gemm.formula, {gemm.shape, 2, width});
  KernelLaunch launch = writer.finish("grouped_gemm/device/grouped_gemm.cu", "GroupedGemm");
  launch.grid = {tiling.by_row ? product(groups.shape) : gemm.shape[0],
                 ceil_div(gemm.shape[1], tiling.block_n()), 1};
  launch.threads = 32 * tiling.warps;
  return launch;
}

}  // namespace

std::vector<Candidate> grouped_gemm_candidates(const Problem& problem) {
  const int64_t groups = problem.as<GroupedGemm>().shape[0].hint();
  const Operand& a = problem.step.inputs[GroupedGemm::kA];
  const int64_t m = problem.estimate(product(problem.step.inputs[GroupedGemm::kGroups].shape));
  std::vector<Tiling> tilings;
  if (2 * m <= groups) tilings.push_back({4, 4, 1, 1, 1024, true});
  if (m <= 8 * groups) tilings.push_back({8, 8, 1, 1, 1024});
  tilings.push_back({4, 1, is_half_width(a.dtype) ? 8 : 1, 2, 16384});

  std::vector<Candidate> candidates;
  candidates.reserve(tilings.size());
  for (const Tiling& tiling : tilings) {
    candidates.push_back(own_kernel(
        text("grouped/{}x{}{}", 8 * tiling.tiles_m, tiling.block_n(), tiling.by_row ? "-rows" : ""),
        [=](const Problem& p) { return grouped_kernel(p, tiling); }));
  }
  return candidates;
}

}  // namespace reprise
