#include "ops/codegen/row_kernel.h"

#include <algorithm>
#include <bit>

#include "runtime/support/text.h"

namespace reprise {

Frame row_frame(const Shape& shape, DType dtype) {
  return {shape, static_cast<int>(shape.size()) - 1,
          vector_width(shape.back(), 16 / size_of(dtype))};
}

KernelLaunch finish_row_kernel(KernelWriter& writer, const Problem& problem, const Frame& frame,
                               int64_t team, std::string_view file, std::string_view kernel) {
  const int64_t threads = std::max<int64_t>(team, 128);
  writer.constant("kThreads", threads);
  writer.constant("kTeam", team);
  writer.size("rows", frame.rows());
  writer.size("columns", frame.columns());
  writer.output("out", problem.step.outputs[0]);
  KernelLaunch launch = writer.finish(file, kernel);
  launch.threads = threads;
  launch.grid[0] = ceil_div(frame.rows(), threads / team);
  return launch;
}

std::vector<Candidate> row_candidates(const Problem& problem, const Frame& frame,
                                      const std::string& kernel,
                                      KernelLaunch (*make)(const Problem&, int64_t)) {
  constexpr int64_t kVectorsPerThread = 4;
  const auto vectors = static_cast<uint64_t>(
      ceil_div(problem.estimate(frame.columns()), frame.width * kVectorsPerThread));
  const auto best = static_cast<int64_t>(std::min<uint64_t>(std::bit_ceil(vectors), 512));
  // Two sizes serve all dynamic lengths, so that a new length finds its kernel compiled.
  Dims teams = frame.columns().is_constant() ? Dims{best, best * 2, best * 4, best / 2}
               : best <= 128                 ? Dims{32, 256}
                                             : Dims{256, 32};
  // A decode step's few rows are bound by latency, which a vector for each thread shortens.
  if (is_static(frame.shape) && frame.rows().hint() <= 8) std::swap(teams[0], teams[2]);
  std::vector<Candidate> candidates;
  for (const int64_t team : teams) {
    if (team < 1 || team > 1024) continue;
    candidates.push_back(own_kernel(text("{}/{}", kernel, team),
                                    [make, team](const Problem& p) { return make(p, team); }));
  }
  return candidates;
}

}  // namespace reprise
