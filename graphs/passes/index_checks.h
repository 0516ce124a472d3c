// When a rewrite may leave out the check of an index.
#pragma once

#include "ops/ir/builder.h"

namespace reprise {

/// Whether the replacement of a lookup, in a map of this shape, lacks a check that could fail.
/// The check of an index that is proved to be in range may go, or no mask of ones would fold.
bool drops_check(Builder& b, const Shape& shape, const Expr& read, const Expr& replacement);

}  // namespace reprise
