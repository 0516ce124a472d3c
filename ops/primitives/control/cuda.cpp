#include <algorithm>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/text.h"

namespace reprise {
namespace {

KernelLaunch branch_kernel(const Problem& problem) {
  KernelWriter writer(problem);
  writer.pointer("handle", "void", {Address::kCondition});
  writer.input("condition", problem.step.inputs[0]);
  KernelLaunch launch = writer.finish("control/device/branch.cu", "Branch");
  launch.threads = 1;
  return launch;
}

KernelLaunch repeat_kernel(const Problem& problem) {
  constexpr int64_t kThreads = 512;
  constexpr int64_t kBytesPerBlock = kThreads * 64;
  const auto& control = problem.as<Control>();
  const Step& step = problem.step;
  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.flag("kStarts", control.kind == Control::Kind::kLoop);
  writer.pointer("handle", "void", {Address::kCondition});
  writer.pointer("stop", "volatile uint32_t", {Address::kCancelFlag});
  writer.pointer("status", "const volatile uint32_t", {Address::kStatusWord});
  writer.input("limit", step.inputs[0]);
  writer.pointer("condition", "const uint8_t",
                 control.has_condition ? problem.address(step.inputs[1]) : Address{});
  writer.output("progress", step.outputs[0]);
  std::string moves;
  int64_t most_bytes = 1;
  for (int slot = 1; slot < std::ssize(step.inputs); ++slot) {
    const Operand& from = step.inputs[slot];
    const int64_t bytes = problem.estimate(product(from.shape)) * size_of(from.dtype);
    most_bytes = std::max(most_bytes, bytes);
    moves += text(" move({}, {}, int64_t({}) * {}, {});",
                  writer.pointer(text("to{}", slot), "char", problem.address(step.outputs[slot])),
                  writer.pointer(text("from{}", slot), "const char", problem.address(from)),
                  writer.size(text("count{}", slot), product(from.shape)), size_of(from.dtype),
                  slot > control.states);
  }
  writer.declare(
      text("template <class Args, class Move>\n"
           "static RP_INLINE void for_each_move(const Args& args, const Move& move) {{{} }}\n",
           moves));
  KernelLaunch launch = writer.finish("control/device/repeat.cu", "Repeat");
  launch.threads = kThreads;
  launch.grid[0] =
      std::min(ceil_div(most_bytes, kBytesPerBlock), int64_t{4} * problem.target.multiprocessors);
  return launch;
}

/// The end of a branch is a place in the plan, with nothing to run.
Candidate marker(const char* name) {
  return {kOwnBackend, name,
          [name](const Problem&) { return std::vector<Launch>{{kOwnBackend, name}}; }};
}

}  // namespace

std::vector<Candidate> control_candidates(const Problem& problem) {
  switch (problem.as<Control>().kind) {
    case Control::Kind::kIf: return {own_kernel("if", branch_kernel)};
    case Control::Kind::kElse: return {marker("else")};
    case Control::Kind::kEndIf: return {marker("end if")};
    case Control::Kind::kLoop: return {own_kernel("loop", repeat_kernel)};
    case Control::Kind::kEndLoop: break;
  }
  return {own_kernel("end loop", repeat_kernel)};
}

}  // namespace reprise
