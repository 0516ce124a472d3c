#pragma once

#include "ops/external/kernel.h"

namespace reprise {

/// The kernels of a manifest, with their cubins. docs/backends.md has the format.
std::vector<CubinKernel> read_kernel_manifest(const std::string& path);

}  // namespace reprise
