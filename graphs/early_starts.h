#pragma once

#include "graphs/plan.h"

namespace reprise {

/// Lets the small-M GEMMs of a plan load their weights while the kernels before them run.
///
/// A launch takes as long as a short kernel does, so such a kernel must trigger its successor's
/// before it waits itself. Blocks that start that early would crowd onto the SMs that happen to be
/// free, and take twice as long there. So they ask for just over half of an SM's shared memory.
void start_gemms_early(Plan& plan);

}  // namespace reprise
