#include <algorithm>
#include <bit>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

/// How recurrent.cu shares out a layer's weights.
struct Sharing {
  int64_t cluster, units, team;

  explicit Sharing(const Problem& problem) {
    constexpr int64_t kWeightsInOneBlock = 1 << 15;  // half of its registers
    const Operand& weights = problem.step.inputs[Recurrent::kWeights];
    const int64_t hidden = weights.dim(2).hint();
    const bool is_large = weights.dim(1).hint() * hidden > kWeightsInOneBlock;
    cluster = is_large && problem.target.has_clusters ? 8 : 1;
    units = ceil_div(hidden, cluster);
    const int64_t threads = units <= 32 ? 256 : 512;
    const int64_t most = std::min({threads / units, ceil_div(hidden, 4), int64_t{32}});
    team = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
    units = round_up(units, 32 / team);
  }
};

int64_t count_clusters(const Problem& problem, int64_t samples) {
  const Operand& state = problem.step.inputs[Recurrent::kFirstH];
  return state.dim(0).hint() * ceil_div(problem.estimate(state.dim(1)), samples);
}

KernelLaunch recurrent_kernel(const Problem& problem, int64_t samples) {
  constexpr int64_t kOtherRegisters = 64;
  const auto& layer = problem.as<Recurrent>();
  const std::vector<Operand>& inputs = problem.step.inputs;
  const Operand& x = inputs[Recurrent::kX];
  const Operand& state = inputs[Recurrent::kFirstH];
  const Sharing sharing(problem);
  const int64_t threads = sharing.units * sharing.team;
  const int64_t gates = gates_of(layer.cell);
  const int64_t registers = std::min<int64_t>(255, (1 << 16) / round_up(threads, 128));

  KernelWriter writer(problem);
  writer.alias("Element", x.dtype);
  writer.constant("kCell", static_cast<int>(layer.cell));
  writer.constant("kHidden", state.dim(2).hint());
  writer.constant("kCluster", sharing.cluster);
  writer.constant("kUnits", sharing.units);
  writer.constant("kTeam", sharing.team);
  writer.constant("kSamples", samples);
  writer.constant("kMostHeld", (registers - kOtherRegisters - samples * gates) / (4 * gates));
  writer.flag("kReversed", layer.reversed);
  writer.flag("kWeightsAreConstant", problem.is_constant(inputs[Recurrent::kWeights]));
  writer.size("steps", x.dim(0));
  writer.size("batch", x.dim(1));
  writer.size("directions", state.dim(0));
  writer.input("x", x);
  writer.size("x_step", x.stride(0));
  writer.size("x_sample", x.stride(1));
  writer.input("weights", inputs[Recurrent::kWeights]);
  writer.input("bias", inputs[Recurrent::kBias]);
  writer.input("lengths", inputs[Recurrent::kLengths]);
  writer.input("first_h", state);
  writer.input("first_c", inputs.back());
  writer.output("y", problem.step.outputs[0]);
  writer.output("last_h", problem.step.outputs[1]);
  writer.output("last_c", problem.step.outputs.back());
  KernelLaunch launch = writer.finish("recurrent/device/recurrent.cu", "RecurrentLayer");
  launch.grid = {ceil_div(x.dim(1), samples) * sharing.cluster, state.dim(0).hint(), 1};
  launch.threads = threads;
  launch.cluster = sharing.cluster;
  return launch;
}

}  // namespace

// The fewest samples in a cluster that let all clusters run at once.
std::vector<Candidate> recurrent_candidates(const Problem& problem) {
  const Sharing sharing(problem);
  // Large clusters do not pack every multiprocessor.
  const int64_t resident =
      problem.target.multiprocessors / sharing.cluster - (sharing.cluster > 1 ? 2 : 0);
  Dims choices{1, 2, 3, 5, 8};
  std::erase_if(choices, [&](int64_t samples) { return samples > sharing.team; });
  std::ranges::stable_sort(choices, {}, [&](int64_t samples) {
    constexpr int64_t kStepCost = 1;  // against that of a sample
    return ceil_div(count_clusters(problem, samples), resident) * (samples + kStepCost);
  });
  std::vector<Candidate> candidates;
  for (const int64_t samples : choices) {
    candidates.push_back(own_kernel(text("recurrent/{}", samples), [=](const Problem& p) {
      return recurrent_kernel(p, samples);
    }));
  }
  return candidates;
}

}  // namespace reprise
