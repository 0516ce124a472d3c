// Matching a number that is reduced along an axis and then spread over it again.
#pragma once

#include "graphs/passes/rewriter.h"

namespace reprise {

/// If `x` reads a map, through any views, that map's formula at the shape of `x`; else `x`.
Expr opened_through_views(Builder& b, const Expr& x);

struct Statistic {
  Value* source;  // with its axes in the reader's order
  int axis;
};
/// What `x` is a reduction of this kind of.
std::optional<Statistic> match_statistic(Builder& b, const Expr& x, Folding kind);

}  // namespace reprise
