#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/tensors/dtype.h"

namespace reprise {

/// What became of a file's values and nodes, for tools that explain a result. Not thread-safe.
struct LoweringLog {
  /// The main graph's values that are tensors.
  std::map<std::string, DType> tensors;
  /// For each node, the rewrites that covered it, in the order of their first use.
  std::map<int, std::vector<std::string>> rewrites;
};

}  // namespace reprise
