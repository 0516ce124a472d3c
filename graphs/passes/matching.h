// Pattern matching across maps that have not been fused yet.
#pragma once

#include "graphs/passes/rewriter.h"

namespace reprise {

/// If `x` reads the result of a map directly, that map's formula; else `x`.
inline Expr opened(const Expr& x) {
  return x.fn() == Fn::kInput && x.value()->from<Map>() != nullptr ? expr_of(*x.value()->op) : x;
}

/// The first result of `match(a, b)`, with the operands of the commutative `x` in either order.
template <class Match>
auto either_order(const Expr& x, Fn fn, const Match& match) -> decltype(match(x, x)) {
  if (x.fn() != fn) return {};
  if (auto found = match(x[0], x[1])) return found;
  return match(x[1], x[0]);
}

inline bool is_float_cast(const Expr& x) {
  return x.fn() == Fn::kCast && is_float(x.dtype()) && is_float(x[0].dtype()) &&
         !is_storage_only(x.dtype()) && !is_storage_only(x[0].dtype());
}

}  // namespace reprise
