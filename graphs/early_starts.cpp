#include "graphs/early_starts.h"

#include "ops/primitives/control/steps.h"

namespace reprise {
namespace {

/// An attention lasts long enough, and has few blocks, so the GEMM after it starts well by itself.
bool needs_help_after(const Step& step) {
  return control_of(step) == nullptr && !std::holds_alternative<Attention>(step.attributes) &&
         !std::holds_alternative<CachedAttention>(step.attributes);
}

}  // namespace

void start_gemms_early(Plan& plan) {
  const auto is_spread = [&](const KernelLaunch& kernel, int64_t bytes) {
    return kernel.shared_bytes_at(kernel.grid_at(plan.symbols)) >= bytes;
  };
  for (size_t index = 1; index < plan.nodes.size(); ++index) {
    Plan::Node& before = plan.nodes[index - 1];
    auto* previous = std::get_if<KernelLaunch>(&before.launch.work);
    auto* gemm = std::get_if<KernelLaunch>(&plan.nodes[index].launch.work);
    if (gemm == nullptr || gemm->spread_bytes == 0 || previous == nullptr ||
        !needs_help_after(plan.program->steps[before.step]) ||
        is_spread(*previous, gemm->spread_bytes))  // the two would not fit side by side
      continue;
    const int64_t all = plan.target.multiprocessors;
    gemm->most_spread_blocks = gemm->cluster > 2 ? all * 3 / 4 : all;  // clusters pack badly
    // Those that stage no tiles, such as norms and maps, are the short ones.
    if (previous->shared_bytes == 0 && is_spread(*gemm, gemm->spread_bytes))
      previous->start_next_early();
  }
}

}  // namespace reprise
