#include "engine/tools/timing.h"

#include <algorithm>
#include <chrono>

#include "runtime/support/log.h"

namespace reprise {
namespace {

template <class Work>
double elapsed_us(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

double median_within(double budget_us, const std::function<double()>& measure) {
  constexpr size_t kLeastRuns = 5;
  measure();  // the first run patches and uploads the graph
  std::vector<double> values;
  for (double spent = 0; spent < budget_us || values.size() < kLeastRuns;)
    spent += elapsed_us([&] { values.push_back(measure()); });
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

double median_us(const Executable& executable, const Io& io, double budget_us) {
  return median_within(budget_us, [&] { return elapsed_us([&] { executable.run(io); }); });
}

double median_excess_us(const Executable& executable, const Executable& other, const Io& io,
                        double budget_us) {
  return median_within(budget_us, [&] {
    const double first = elapsed_us([&] { executable.run(io); });
    return first - elapsed_us([&] { other.run(io); });
  });
}

std::vector<double> time_prefixes(const Executable& executable, const Io& io) {
  constexpr double kBudgetUs = 8000;
  const size_t all = executable.plan->nodes.size();
  std::vector<double> times;
  for (size_t count = 1; count <= all; ++count) {
    log(LogLevel::kProgress, "profiling: launch {} of {}", count, all);
    times.push_back(median_us(executable.with_plan(executable.plan, count), io, kBudgetUs));
  }
  return times;
}

}  // namespace reprise
