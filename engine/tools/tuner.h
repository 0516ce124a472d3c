#pragma once

#include "engine/executable.h"

namespace reprise {

struct TunedProblem {
  struct Trial {
    std::string backend, kernel;
    int guess_rank;            // its place among the candidates before tuning
    std::optional<double> us;  // of a whole request, with this candidate on all the problem's steps
    std::string rejection;     // why it has no time
  };
  std::string key;
  std::vector<int> steps;
  std::string winner;
  std::vector<Trial> trials;  // fastest first
};

/// Improves `start` one problem at a time. A candidate must first agree with a reference on the
/// problem's real operands. It is then timed within the whole graph, because a kernel's cost
/// depends on how it overlaps its neighbours.
///
/// It tries the `most_candidates` best guesses for each problem, besides other backends'.
std::vector<TunedProblem> tune(Model& model, const Executable& start, const Io& io,
                               size_t most_candidates);

}  // namespace reprise
