#pragma once

#include "runtime/jit/kernel_source.h"

namespace reprise {

/// Every file in a folder named device/, under its path from the root of the project.
std::span<const SourceFile> device_files();

}  // namespace reprise
