#pragma once

#include "ops/codegen/launch.h"

namespace reprise {

/// For a problem whose step is a Sort.
std::vector<Launch> sort_launches(const Problem& problem);

}  // namespace reprise
