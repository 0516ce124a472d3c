#include "ops/primitives/sort/cuda.h"

#include <algorithm>
#include <bit>

#include "ops/codegen/kernel_writer.h"
#include "ops/primitives/primitives.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr int64_t kThreads = 512;
constexpr int64_t kTile = 2 * kThreads;

/// Each row as sorted runs, in scratch.
struct Runs {
  int64_t count;  // in a row
  int64_t span;   // the elements that each stands for
  int64_t kept;   // the least of those, which are all that can still matter
  Address items;
};

// A uint32's lane is signed, so its keys need the room of one.
DType key_dtype(DType dtype) {
  return size_of(dtype) == 8 || dtype == DType::kUInt32 ? DType::kUInt64 : DType::kUInt32;
}

Launch sort_pass(const Problem& problem, const Runs& from, const Runs& to) {
  const Operand& x = problem.step.inputs[0];
  const Frame frame{x.shape, x.rank() - 1, 1};
  const int64_t rows = problem.fix(frame.rows());
  const bool merges = from.count > 0;
  KernelWriter writer(problem);
  writer.constant("kThreads", kThreads);
  writer.flag("kDescending", problem.as<Sort>().descending);
  writer.alias("Key", key_dtype(x.dtype));
  writer.size("rows", frame.rows());
  writer.size("columns", frame.columns());
  for (const auto& [side, runs] : {std::pair("from", from), std::pair("to", to)}) {
    writer.pointer(side, "void", runs.items);
    writer.number(text("{}_runs", side), runs.count);
    writer.number(text("{}_span", side), runs.span);
    writer.number(text("{}_kept", side), runs.kept);
  }
  writer.number("fan_in", merges ? ceil_div(to.span, from.span) : 0);
  writer.output("out", problem.step.outputs[0]);
  writer.formula("Element", Formula::of_input(x.dtype), frame);
  KernelLaunch launch = writer.finish("sort/device/sort.cu", "MergeSort");
  launch.threads = kThreads;
  launch.grid[0] = merges ? ceil_div(rows * from.count * from.kept, kThreads)
                          : ceil_div(rows * to.count * to.span, kTile);
  return {kOwnBackend, merges ? "sort/merge" : "sort/tiles", launch};
}

}  // namespace

std::vector<Launch> sort_launches(const Problem& problem) {
  const Operand& x = problem.step.inputs[0];
  const int64_t columns = problem.fix(x.dim(-1));
  const int64_t rows = problem.fix(product(x.shape)) / columns;
  const int64_t count = problem.fix(problem.as<Sort>().count);
  require(rows * columns < int64_t{1} << 30, Status::kUnsupported,
          "a GPU sorts fewer than 2^30 elements at once, not {}", rows * columns);
  const auto runs_of = [&](int64_t span) {
    Runs runs{ceil_div(columns, span), span, std::min(span, count), Address()};
    if (runs.count > 1) {
      runs.items =
          problem.address(problem.scratch({key_dtype(x.dtype), {rows, runs.count, runs.kept, 2}}));
    }
    return runs;
  };
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(columns)));
  Runs runs = runs_of(std::min(padded, kTile));
  std::vector launches{sort_pass(problem, Runs(), runs)};
  while (runs.count > 1) {
    // A wide merge saves launches, but each item searches every run of it.
    const int64_t fan_in = rows * runs.count * runs.kept <= 1 << 15 ? 16 : 4;
    const Runs merged = runs_of(std::min(runs.span * fan_in, columns));
    launches.push_back(sort_pass(problem, runs, merged));
    runs = merged;
  }
  return launches;
}

std::vector<Candidate> sort_candidates(const Problem& /*problem*/) {
  return {{kOwnBackend, "sort", sort_launches}};
}

}  // namespace reprise
