#include "graphs/timing.h"

#include <algorithm>
#include <chrono>

#include "runtime/support/interruption.h"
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

void run_once(Executor& executor, Replay& replay, const Ports& ports) {
  check_interruption();
  executor.begin(nullptr, true);
  executor.launch(replay, ports);
  executor.end();
  executor.wait();
}

double median_us(Executor& executor, Replay& replay, const Ports& ports, double budget_us) {
  return median_within(budget_us,
                       [&] { return elapsed_us([&] { run_once(executor, replay, ports); }); });
}

double median_excess_us(Executor& executor, Replay& replay, Replay& other, const Ports& ports,
                        double budget_us) {
  return median_within(budget_us, [&] {
    const double first = elapsed_us([&] { run_once(executor, replay, ports); });
    return first - elapsed_us([&] { run_once(executor, other, ports); });
  });
}

std::vector<double> time_prefixes(Executor& executor, const std::shared_ptr<const Plan>& plan,
                                  const Ports& ports) {
  constexpr double kBudgetUs = 8000;
  std::vector<double> times;
  for (size_t count = 1; count <= plan->nodes.size(); ++count) {
    log(LogLevel::kProgress, "profiling: launch {} of {}", count, plan->nodes.size());
    times.push_back(median_us(executor, *executor.build(plan, count), ports, kBudgetUs));
  }
  return times;
}

}  // namespace reprise
