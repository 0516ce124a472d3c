#include "graphs/early_starts.h"

#include <limits>

#include "ops/primitives/control/steps.h"

namespace reprise {
namespace {

/// An attention lasts long enough, and has few blocks, so the GEMM after it starts well by itself.
bool needs_help_after(const Step& step) {
  return control_of(step) == nullptr && !std::holds_alternative<Attention>(step.attributes) &&
         !std::holds_alternative<CachedAttention>(step.attributes);
}

/// Those that stage no tiles, such as norms and maps.
bool is_short(const KernelLaunch& kernel) { return kernel.shared_bytes == 0; }

bool is_gemv(const Plan& plan, const Plan::Node& node) {
  return std::holds_alternative<Gemv>(plan.program->steps[node.step].attributes);
}

/// Two that are spread cannot overlap, so none is with only short kernels since the last one.
void spread_gemvs(Plan& plan) {
  bool follows_one = false;
  for (Plan::Node& node : plan.nodes) {
    auto* kernel = std::get_if<KernelLaunch>(&node.launch.work);
    if (kernel != nullptr && is_short(*kernel)) continue;
    follows_one =
        !follows_one && kernel != nullptr && kernel->spread_bytes > 0 && is_gemv(plan, node);
    if (follows_one) kernel->most_spread_blocks = std::numeric_limits<int64_t>::max();
  }
}

}  // namespace

void start_gemms_early(Plan& plan) {
  spread_gemvs(plan);
  const auto is_spread = [&](const KernelLaunch& kernel, int64_t bytes) {
    return kernel.shared_bytes_at(kernel.grid_at(plan.symbols)) >= bytes;
  };
  for (size_t index = 1; index < plan.nodes.size(); ++index) {
    Plan::Node& before = plan.nodes[index - 1];
    auto* previous = std::get_if<KernelLaunch>(&before.launch.work);
    auto* gemm = std::get_if<KernelLaunch>(&plan.nodes[index].launch.work);
    if (gemm == nullptr || gemm->spread_bytes == 0 || previous == nullptr ||
        is_gemv(plan, plan.nodes[index]) || !needs_help_after(plan.program->steps[before.step]) ||
        is_spread(*previous, gemm->spread_bytes))  // the two would not fit side by side
      continue;
    const int64_t all = plan.target.multiprocessors;
    gemm->most_spread_blocks = gemm->cluster > 2 ? all * 3 / 4 : all;  // clusters pack badly
    if (is_short(*previous) && is_spread(*gemm, gemm->spread_bytes)) previous->start_next_early();
  }
}

}  // namespace reprise
