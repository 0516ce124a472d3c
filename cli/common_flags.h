#pragma once

#include "cli/flags.h"
#include "cli/library.h"

namespace reprise::cli {

/// The flags that every command takes. They act on `options` and on the library as they are read.
Flags common_flags(Options& options);

}  // namespace reprise::cli
