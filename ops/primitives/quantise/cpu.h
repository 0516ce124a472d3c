#pragma once

#include "ops/primitives/cpu.h"

namespace reprise {

/// The last result of an op that finds the range of `x`.
void store_range(const Strided& x, const Strided& range);

}  // namespace reprise
