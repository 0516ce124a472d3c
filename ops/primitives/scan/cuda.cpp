#include <algorithm>
#include <bit>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kRun = 4;

/// It depends only on what the model fixes, so that a new length finds its kernel compiled.
int64_t team_for(const Operand& x) {
  if (!x.dim(-1).is_constant()) return kThreads;
  const auto runs = static_cast<uint64_t>(ceil_div(x.dim(-1).hint(), kRun));
  return std::min(static_cast<int64_t>(std::bit_ceil(runs)), kThreads);
}

/// Few long rows are cut up, so that they fill the card.
Size segment_length(const Problem& problem, const Size& rows, const Size& columns) {
  constexpr int64_t kTile = kThreads * kRun;
  constexpr int64_t kLongestUncut = 4 * kTile;
  if (problem.is_at_most(columns, kLongestUncut)) return columns;
  const int64_t segments =
      ceil_div(int64_t{4} * problem.target.multiprocessors, problem.estimate(rows));
  return ceil_div(columns, segments * kTile) * kTile;
}

std::vector<Launch> launches(const Problem& problem, const Scan& scan, bool compacts) {
  const Operand& x = problem.step.inputs[0];
  const Frame frame{x.shape, x.rank() - 1, 1};
  const Size rows = frame.rows();
  const Size length = segment_length(problem, rows, frame.columns());
  const Size segments = length == frame.columns() ? 1 : ceil_div(frame.columns(), length);
  const bool is_cut = !problem.is_at_most(segments, 1);
  const int64_t team = team_for(x);
  const Address totals =
      is_cut ? problem.address(problem.scratch({DType::kInt64, {rows, segments}})) : Address{};

  const auto pass = [&](bool totals_only) {
    KernelWriter writer(problem);
    writer.constant("kThreads", kThreads);
    writer.constant("kTeam", team);
    writer.constant("kRun", kRun);
    writer.flag("kMultiplies", scan.kind == Folding::kProduct);
    writer.flag("kExclusive", scan.exclusive);
    writer.flag("kCompacts", compacts);
    writer.size("rows", frame.rows());
    writer.size("columns", frame.columns());
    writer.number("segments", segments);
    writer.number("segment_length", length);
    writer.number("totals_only", totals_only ? 1 : 0);
    writer.pointer("totals", "void", totals);
    writer.output("out", problem.step.outputs[0]);
    writer.pointer("count", "int64_t",
                   compacts ? problem.address(problem.step.outputs[1]) : Address{});
    writer.formula("Element", Formula::of_input(x.dtype), frame);
    KernelLaunch launch = writer.finish("scan/device/scan.cu", "ScanRows");
    launch.threads = kThreads;
    launch.grid[0] = ceil_div(rows * segments, kThreads / team);
    return Launch{kOwnBackend, totals_only ? "scan/totals" : compacts ? "compact" : "scan", launch};
  };
  return is_cut ? std::vector{pass(true), pass(false)} : std::vector{pass(false)};
}

}  // namespace

std::vector<Candidate> scan_candidates(const Problem& /*problem*/) {
  return {{kOwnBackend, "scan", [](const Problem& p) { return launches(p, p.as<Scan>(), false); }}};
}

std::vector<Candidate> compact_candidates(const Problem& /*problem*/) {
  return {{kOwnBackend, "compact",
           [](const Problem& p) { return launches(p, {Folding::kSum, true}, true); }}};
}

}  // namespace reprise
