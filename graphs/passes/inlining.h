// Reading a map's formula through the views that follow it.
#pragma once

#include "graphs/passes/rewriter.h"
#include "ops/primitives/view/layout.h"

namespace reprise {

/// The axis of `to` that is the whole of this axis of `from`, if there is one.
std::optional<int> axis_after_reshape(const Shape& from, int axis, const Shape& to);
/// A map's element at these indices, rather than at its own position.
Expr at_indices(const Expr& element, const std::vector<Expr>& indices);
/// The views that lead to `value`, taken of `base` instead.
Value* same_view_of(Builder& b, Value* base, const Value* value);
/// Whether `value`, and each value back to behind_views(value), has just one reader.
bool is_private(const Value* value);
/// The element of `value` as an expression, if it is a map or a view of one, and the views can move
/// onto the map's inputs without forcing a copy.
std::optional<Expr> formula_behind(Builder& b, Value* value);
/// The same for any element that has the shape of behind_views(value).
std::optional<Expr> through_views(Builder& b, const Value* value, const Expr& of_base);
/// Has a map compute those of its inputs that are maps, where that is worthwhile.
using Worthwhile = std::function<bool(const Op& reader, Value* input, bool is_table)>;
void inline_inputs(Rewriter& r, const Op& op, const Worthwhile& worthwhile);
/// Replaces each elementwise read of `value`.
Expr substitute(const Expr& root, const Value* value, const Expr& replacement);
/// Replaces the core of an epilogue that is not gated.
Expr with_core(const Expr& epilogue, const Expr& replacement);
/// Replaces one node of the tree.
Expr replace_node(const Expr& root, const Expr& old, const Expr& replacement);
/// Whether it is small enough to stay one kernel.
bool is_modest(const Expr& root);
/// Whether the formula reads its elementwise inputs and nothing else that depends on position.
bool is_elementwise(const Formula& formula);
/// A constant that varies along its last axis at most, as a vector; else null.
Value* as_constant_vector(Builder& b, Value* value);

}  // namespace reprise
