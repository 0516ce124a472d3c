#pragma once

#include "ops/codegen/launch.h"

namespace reprise {

/// The launch for a problem whose step is a map.
Launch map_launch(const Problem& problem);
/// A launch that copies `from` into the dense `to`, as part of `problem`.
Launch copy_launch(const Problem& problem, const Operand& from, const Operand& to);

}  // namespace reprise
