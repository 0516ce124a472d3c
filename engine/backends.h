#pragma once

#include "engine/options.h"
#include "ops/external/kernel.h"

namespace reprise {

/// The kernels of the options' manifests, and CUTLASS if it was built. Fails, and says what to
/// install, if the `backends` option names one that is absent.
std::shared_ptr<const ExternalKernels> load_external_kernels(const Options& options);

}  // namespace reprise
