#pragma once

#include "engine/executable.h"

namespace reprise {

/// The median host time of a run, in microseconds, over about `budget_us` of runs.
double median_us(const Executable& executable, const Io& io, double budget_us);
/// How much longer `executable` takes than `other`, from runs in turn, so that drift cancels.
double median_excess_us(const Executable& executable, const Executable& other, const Io& io,
                        double budget_us);

/// For each node, the time of a request that stops after it. The difference between neighbours is
/// what a launch really adds, overlap and all, which timing it alone would not show.
std::vector<double> time_prefixes(const Executable& executable, const Io& io);

}  // namespace reprise
