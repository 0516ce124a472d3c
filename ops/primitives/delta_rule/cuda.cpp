#include <algorithm>
#include <bit>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

KernelLaunch delta_rule_kernel(const Problem& problem) {
  constexpr int64_t kThreads = 128, kHeld = 8;
  const std::vector<Operand>& inputs = problem.step.inputs;
  const Operand& state = inputs[DeltaRule::kState];
  const int64_t k = state.dim(2).hint();
  const int64_t team = std::min<int64_t>(std::bit_ceil<uint64_t>(ceil_div(k, kHeld)), 32);
  const int64_t k_width = vector_width(k, 4), v_width = vector_width(state.dim(3), 4);
  const bool corrects = inputs.size() > DeltaRule::kBetas;

  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.constant("kTeam", team);
  writer.constant("kHeads", state.dim(1).hint());
  writer.constant("kGroupSize", inputs[DeltaRule::kQueries].dim(1).hint() / state.dim(1).hint());
  writer.constant("kK", k);
  writer.constant("kV", state.dim(3).hint());
  writer.flag("kCorrects", corrects);
  writer.size("sequences", state.dim(0));
  writer.size("tokens", inputs[DeltaRule::kKeys].dim(2));
  writer.output("out", problem.step.outputs[0]);
  writer.output("last_state", problem.step.outputs[1]);
  const auto operand = [&](const char* name, int slot, int64_t width) {
    writer.formula(name, Formula::of_input(inputs[slot].dtype, slot),
                   {inputs[slot].shape, 3, width});
  };
  operand("Queries", DeltaRule::kQueries, k_width);
  operand("Keys", DeltaRule::kKeys, k_width);
  operand("Decays", DeltaRule::kDecays, k_width);
  operand("Values", DeltaRule::kValues, v_width);
  operand("Betas", corrects ? DeltaRule::kBetas : DeltaRule::kValues, v_width);
  operand("State", DeltaRule::kState, v_width);
  KernelLaunch launch = writer.finish("delta_rule/device/delta_rule.cu", "DeltaRule");
  launch.threads = kThreads;
  launch.grid[0] =
      ceil_div(state.dim(0) * state.dim(1) * (state.dim(3).hint() / v_width * team), kThreads);
  return launch;
}

}  // namespace

std::vector<Candidate> delta_rule_candidates(const Problem& /*problem*/) {
  return {own_kernel("delta_rule", delta_rule_kernel)};
}

}  // namespace reprise
