#pragma once

#include "graphs/device.h"

namespace reprise {

/// One request on the executor's own stream, and the wait for it.
void run_once(Executor& executor, Replay& replay, const Ports& ports);
/// The median host time of run_once, in microseconds, over about `budget_us` of runs.
double median_us(Executor& executor, Replay& replay, const Ports& ports, double budget_us);
/// How much longer `replay` takes than `other`, from runs in turn, so that drift cancels.
double median_excess_us(Executor& executor, Replay& replay, Replay& other, const Ports& ports,
                        double budget_us);

/// For each node, the time of a request that stops after it. The difference between neighbours is
/// what a launch really adds, overlap and all, which timing it alone would not show.
std::vector<double> time_prefixes(Executor& executor, const std::shared_ptr<const Plan>& plan,
                                  const Ports& ports);

}  // namespace reprise
