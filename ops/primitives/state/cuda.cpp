#include <numeric>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

KernelLaunch state_kernel(const Problem& problem) {
  constexpr int64_t kThreads = 256;
  const auto& access = problem.as<StateAccess>();
  const std::vector<Operand>& inputs = problem.step.inputs;
  const Operand& dense = access.stores ? inputs[StateAccess::kState] : problem.step.outputs[0];
  const int64_t width = std::gcd(access.bytes(), 16);
  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.constant("kPieceBytes", width);
  writer.flag("kStores", access.stores);
  writer.size("pieces", access.bytes() / width);
  writer.number("offset", access.offset);
  writer.input("block_table", inputs[CachedAttention::kBlockTable]);
  writer.input("sequence_table", inputs[CachedAttention::kSequenceTable]);
  writer.pointer("dense", "char", Problem::address(dense));
  KernelLaunch launch = writer.finish("state/device/state.cu", "CopyState");
  launch.grid = {ceil_div(access.bytes() / width, kThreads), dense.dim(0), 1};
  launch.threads = kThreads;
  return launch;
}

}  // namespace

std::vector<Candidate> state_candidates(const Problem& /*problem*/) {
  return {own_kernel("state", state_kernel)};
}

}  // namespace reprise
