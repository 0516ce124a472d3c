#include "ops/codegen/row_kernel.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

constexpr const char* kFile = "quantise/device/quantise.cu";
constexpr int64_t kMostBlocks = 512;  // on a long row

Frame frame_of(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  return row_frame(x.shape, problem.as<Quantise>().codes);
}

KernelWriter start_kernel(const Problem& problem) {
  const std::vector<Operand>& outputs = problem.step.outputs;
  KernelWriter writer(problem);
  writer.alias("Code", outputs[0].dtype);
  writer.output("scales", outputs[1]);
  if (outputs.size() > 2) writer.output("zeros", outputs[2]);
  writer.formula("Element", Formula::of_input(problem.step.inputs[0].dtype), frame_of(problem));
  return writer;
}

KernelLaunch rows_kernel(const Problem& problem, int64_t team) {
  constexpr int64_t kMostHeld = 8;
  const Frame frame = frame_of(problem);
  const int64_t held = ceil_div(frame.columns().hint(), team * frame.width);
  KernelWriter writer = start_kernel(problem);
  writer.constant("kHeld", frame.columns().is_constant() && held <= kMostHeld ? held : 0);
  return finish_row_kernel(writer, problem, frame, team, kFile, "QuantiseRows");
}

KernelLaunch long_kernel(const Problem& problem, const Operand& ranges, bool measures) {
  constexpr int64_t kThreads = 256;
  const Frame frame = frame_of(problem);
  KernelWriter writer = start_kernel(problem);
  writer.constant("kThreads", kThreads);
  writer.flag("kMeasures", measures);
  writer.constant("kGivenRanges", problem.step.inputs.size() > 1 ? Quantise::kRangeSlots : 0);
  writer.size("columns", frame.columns());
  writer.output("out", problem.step.outputs[0]);
  writer.pointer("ranges", "ValueRange", problem.address(ranges));
  KernelLaunch launch = writer.finish(kFile, "QuantiseLongRows");
  launch.threads = kThreads;
  launch.grid = {ceil_div(frame.columns(), kThreads * frame.width), frame.rows(), 1};
  launch.most_blocks = kMostBlocks;
  return launch;
}

std::vector<Launch> in_two_launches(const Problem& problem) {
  const Operand ranges =
      problem.scratch({DType::kFloat32, {frame_of(problem).rows(), kMostBlocks, 2}});
  return {{kOwnBackend, "range", long_kernel(problem, ranges, true)},
          {kOwnBackend, "quantise/long", long_kernel(problem, ranges, false)}};
}

}  // namespace

std::vector<Candidate> quantise_candidates(const Problem& problem) {
  constexpr int64_t kLongestForBlock = 1 << 14;
  constexpr int64_t kFewRows = 64;
  if (problem.step.inputs.size() > 1) {
    return {own_kernel("quantise/long",
                       [](const Problem& p) { return long_kernel(p, p.step.inputs[1], false); })};
  }
  const Frame frame = frame_of(problem);
  std::vector<Candidate> candidates = row_candidates(problem, frame, "quantise", rows_kernel);
  if (frame.rows().is_constant() && frame.rows().hint() <= kFewRows) {
    // A length that may grow keeps to the kernels that serve any.
    const bool is_long =
        !frame.columns().is_constant() || frame.columns().hint() > kLongestForBlock;
    candidates.insert(is_long ? candidates.begin() : candidates.end(),
                      {kOwnBackend, "quantise/long", in_two_launches});
  }
  return candidates;
}

}  // namespace reprise
