#include "ops/codegen/row_kernel.h"
#include "ops/primitives/cpu.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

Frame frame_of(const Norm& norm) { return row_frame(norm.shape, norm.epilogue.dtype()); }

KernelLaunch norm_kernel(const Problem& problem, int64_t team) {
  constexpr int64_t kMostHeld = 8;
  const auto& norm = problem.as<Norm>();
  const Frame frame = frame_of(norm);
  const int64_t held = ceil_div(frame.columns().hint(), team * frame.width);
  KernelWriter writer(problem);
  writer.constant("kHeld", frame.columns().is_constant() && held <= kMostHeld ? held : 0);
  writer.flag("kCentred", norm.centred);
  writer.flag("kKeepsInput", norm.keeps_input);
  writer.real("epsilon", norm.epsilon, arithmetic_dtype(norm.prologue.dtype()));
  if (norm.keeps_input) writer.output("kept", problem.step.outputs[1]);
  writer.formula("Prologue", norm.prologue, frame);
  writer.formula("Epilogue", norm.epilogue, frame);
  writer.last_result(frame);
  KernelLaunch launch =
      finish_row_kernel(writer, problem, frame, team, "norm/device/norm.cu", "NormRows");
  // A few blocks crowd nobody, and the next kernel may have much to prepare, as attention has.
  if (is_static(norm.shape) && frame.rows().hint() * team <= 1024) launch.start_next_early();
  return launch;
}

}  // namespace

std::vector<Candidate> norm_candidates(const Problem& problem) {
  const auto& norm = problem.as<Norm>();
  return row_candidates(problem, frame_of(norm), norm.centred ? "layer_norm" : "rms_norm",
                        norm_kernel);
}

}  // namespace reprise
