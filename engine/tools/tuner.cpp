#include "engine/tools/tuner.h"

#include <algorithm>
#include <cmath>

#include "engine/tools/timing.h"
#include "ops/external/candidates.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

constexpr double kBudgetUs = 8000;

double relative_error(const std::vector<double>& got, const std::vector<double>& wanted) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    error += (got[i] - wanted[i]) * (got[i] - wanted[i]);
  }
  for (const double value : wanted) size += std::isfinite(value) ? value * value : 0;
  return error == 0 ? 0 : std::sqrt(error / size);
}

/// Two right kernels differ by the order of their sums, and by roundings between their launches.
double tolerance(const Step& step) {
  double widest = 1e-4;
  for (const DType dtype : {step.outputs[0].dtype, step.inputs[0].dtype}) {
    widest = std::max(widest, dtype == DType::kBFloat16  ? 1.6e-2
                              : dtype == DType::kFloat16 ? 2e-3
                                                         : 0);
  }
  // Kernels promote FP8 sums at other places, and a code may then round the other way.
  if (step.inputs[0].dtype == DType::kFloat8E4M3FN) widest = 1.6e-2;
  if (is_quantised(step.outputs[0].dtype)) widest = 1.6e-2;
  return math_of(step.attributes) == Math::kTf32 ? 2e-3 : widest;
}

/// An external kernel is never a guess, so those rank after all the others.
int guess_rank(std::span<const Candidate> candidates, int index) {
  const bool is_external = candidates[index].is_external;
  return static_cast<int>(
      std::ranges::count(candidates.first(index), is_external, &Candidate::is_external) +
      (is_external ? std::ranges::count(candidates, false, &Candidate::is_external) : 0));
}

class Tuner {
 public:
  Tuner(Model& model, const Executable& executable, const Io& io)
      : model_(model),
        executable_(executable),
        start_(*executable.plan),
        io_(io),
        choices_(start_.choices) {}

  std::vector<TunedProblem> find_problems(size_t most_candidates) {
    std::vector<TunedProblem> problems;
    std::vector<Launch> launches;
    std::vector<Buffer> buffers = start_.program->buffers;
    Guards guards(start_.symbols);
    for (int number = 0; number < std::ssize(start_.program->steps); ++number) {
      const Problem problem{
          start_.program->steps[number], number, start_.symbols, start_.target, buffers, guards};
      const std::string key = problem_key(problem.step, problem.symbols);
      if (const auto known = std::ranges::find(problems, key, &TunedProblem::key);
          known != problems.end()) {
        known->steps.push_back(number);
        continue;
      }
      const std::vector<Candidate> candidates = candidates_for(problem);
      TunedProblem tuned{key, {number}, choices_[number]};
      for (int rank = 0; rank < std::ssize(candidates); ++rank) {
        const Candidate& candidate = candidates[rank];
        const bool has_room =
            tuned.trials.size() < most_candidates || candidate.backend != kOwnBackend;
        const bool is_tried =
            candidate.name() == tuned.winner || (has_room && model_.allows(candidate));
        if (is_tried)
          tuned.trials.push_back(
              {candidate.backend, candidate.kernel, guess_rank(candidates, rank)});
        if (is_tried || rank + 1 == std::ssize(candidates))
          std::ranges::move(candidate.build(problem), std::back_inserter(launches));
      }
      references_[key] = candidates.back().name();
      if (tuned.trials.size() > 1) problems.push_back(std::move(tuned));
    }
    std::vector<const KernelSource*> sources;
    for (const Launch& launch : launches) {
      if (const auto* kernel = std::get_if<KernelLaunch>(&launch.work))
        sources.push_back(&kernel->source);
    }
    model_.residency().kernels.fill(sources, start_.target.architecture);
    return problems;
  }

  void tune(TunedProblem& problem) {
    const int first = problem.steps[0];
    const std::vector<double> wanted =
        sample_result(plan_with(problem, references_.at(problem.key)), first);
    // The clock drifts as the card warms, so each trial is timed against the same incumbent.
    const Executable incumbent = executable_.with_plan(plan_with(problem, problem.winner));
    const double base_us = median_us(incumbent, io_, kBudgetUs);
    for (TunedProblem::Trial& trial : problem.trials) {
      const std::string name = trial.backend + "/" + trial.kernel;
      log(LogLevel::kDebug, "trying {} on {}", name, problem.key);
      const std::shared_ptr<const Plan> plan = plan_with(problem, name);
      const double error = relative_error(sample_result(plan, first), wanted);
      if (!(error <= tolerance(start_.program->steps[first]))) {
        trial.rejection = text("its result differs from that of {} by {:.2g}",
                               references_.at(problem.key), error);
        log(LogLevel::kWarning, "{} is rejected: {}", name, trial.rejection);
        continue;
      }
      trial.us = base_us;
      if (name != problem.winner)
        *trial.us += median_excess_us(executable_.with_plan(plan), incumbent, io_, 2 * kBudgetUs);
    }
    std::ranges::stable_sort(problem.trials, {}, [](const TunedProblem::Trial& trial) {
      return trial.us.value_or(INFINITY);
    });
    problem.winner = problem.trials[0].us
                         ? problem.trials[0].backend + "/" + problem.trials[0].kernel
                         : references_.at(problem.key);
    for (const int step : problem.steps) choices_[step] = problem.winner;
  }

 private:
  std::shared_ptr<const Plan> plan_with(const TunedProblem& tuned, const std::string& name) {
    auto plan = std::make_shared<const Plan>(
        make_plan(start_.program, start_.symbols, start_.target,
                  [&](const Problem& problem, std::span<const Candidate> candidates) {
                    const bool is_tuned = std::ranges::count(tuned.steps, problem.number) > 0;
                    const auto found = std::ranges::find(
                        candidates, is_tuned ? name : choices_[problem.number], &Candidate::name);
                    return found == candidates.end() ? 0 : found - candidates.begin();
                  }));
    model_.residency().load(*plan);
    return plan;
  }

  /// Runs the plan up to `step`, and reads the start, the middle and the end of that step's result.
  std::vector<double> sample_result(const std::shared_ptr<const Plan>& plan, int step) {
    const Operand& out = plan->program->steps[step].outputs[0];
    const Buffer& buffer = plan->buffers[out.buffer];
    const auto nodes_before = [&](int number) {
      return static_cast<size_t>(
          std::ranges::lower_bound(plan->nodes, number, {}, &Plan::Node::step) -
          plan->nodes.begin());
    };
    const Executable through = executable_.with_plan(plan, nodes_before(step + 1));
    std::byte* data = buffer.is_callers() ? static_cast<std::byte*>(io_.ports.of(buffer))
                                          : through.arena() + plan->offsets[out.buffer];
    // It may be a part of a concatenation, with other parts between its rows.
    data += out.offset.evaluate(plan->symbols) * size_of(out.dtype);
    int64_t count = 1;
    for (int axis = 0; axis < out.rank(); ++axis)
      count += ((out.dim(axis) - 1) * out.stride(axis)).evaluate(plan->symbols);
    const Tensor window(out.dtype, {std::min<int64_t>(count, 1 << 17)});
    const std::set<int64_t> starts{0, (count - window.count()) / 2, count - window.count()};
    // Poison first, or a kernel that wrote nothing could pass on what the last one left.
    // A library call may write its result to scratch, from where a map takes it.
    std::set<std::pair<std::byte*, int64_t>> results{{data, size_of(out.dtype)}};
    for (size_t index = plan->program->buffers.size(); index < plan->buffers.size(); ++index) {
      const int64_t width = size_of(plan->buffers[index].type.dtype);
      if (plan->offsets[index] >= 0 && plan->bytes[index] == count * width)
        results.emplace(through.arena() + plan->offsets[index], width);
    }
    for (const auto& [result, width] : results) {
      const std::vector<std::byte> poison(window.count() * width, std::byte{0xff});
      for (const int64_t start : starts)
        model_.device().copy(result + start * width, poison.data(), poison.size());
    }
    through.run(io_);
    std::vector<double> values;
    for (const int64_t start : starts) {
      model_.device().copy(window.data(), data + start * size_of(out.dtype), window.bytes());
      visit_dtype(out.dtype, [&]<class T>(T) {
        std::transform(window.data_as<T>(), window.data_as<T>() + window.count(),
                       std::back_inserter(values), convert<double, T>);
      });
    }
    return values;
  }

  Model& model_;
  const Executable& executable_;
  const Plan& start_;
  const Io& io_;
  std::vector<std::string> choices_;
  /// By key: the last candidate, which is the plainest.
  std::map<std::string, std::string> references_;
};

}  // namespace

std::vector<TunedProblem> tune(Model& model, const Executable& start, const Io& io,
                               size_t most_candidates) {
  Tuner tuner(model, start, io);
  std::vector<TunedProblem> problems = tuner.find_problems(most_candidates);
  for (size_t index = 0; index < problems.size(); ++index) {
    log(LogLevel::kProgress, "tuning: problem {} of {}", index + 1, problems.size());
    tuner.tune(problems[index]);
  }
  return problems;
}

}  // namespace reprise
