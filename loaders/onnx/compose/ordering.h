// Sorts and scans as chains of maps. They take a number of passes that grows with the logarithm of
// the axis, or with its square, and no more memory than a few copies of the input.
#pragma once

#include "ops/builder.h"

namespace reprise {

/// Where the `count` smallest or largest elements along the last axis are, best first, as int64.
/// Equal elements keep their order, and NaN is larger than any number.
Value* sorted_positions(Builder& b, Value* x, const Size& count, bool largest);

/// Whether the element at `earlier` is folded into the one being computed.
using ScanFilter = std::function<Expr(const std::vector<Expr>& earlier)>;
/// Folds into each element all those before it along `axis`, or all after it if `reverse`. A filter
/// cuts the axis into runs that are scanned apart.
Value* inclusive_scan(Builder& b, Fn merge, Value* x, int axis, bool reverse,
                      const ScanFilter& in_same_run = {});

/// The least power of two that is not below `size`. It is guarded.
int64_t power_of_two_above(Guards& guards, const Size& size);

}  // namespace reprise
