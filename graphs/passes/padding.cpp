#include <algorithm>

#include "graphs/passes/inlining.h"
#include "graphs/passes/passes.h"
#include "ops/ir/shifted_read.h"
#include "ops/primitives/view/layout.h"

namespace reprise {
namespace {

/// The condition that Builder::pad writes for this read, in a map of `shape`.
Expr is_inside(const Expr& lookup, const ShiftedRead& read, const Shape& shape) {
  Expr inside = literal(1, DType::kBool);
  for (const Expr& index : lookup.arguments()) {
    const std::optional<ShiftedIndex> shifted = as_shifted_index(index);
    if (!shifted) continue;
    const Size& size = read.sizes[shifted->axis];
    if (shifted->shift != 0) inside = inside & (0.0 <= index);
    if (shifted->shift + size != shape[shifted->axis]) inside = inside & (index < size_expr(size));
  }
  return inside;
}

/// The table, with the axes of the map that reads it.
Value* lined_up(Builder& b, const ShiftedRead& read) {
  std::vector<int> order = read.axes;
  std::erase(order, -1);
  for (int axis = 0; axis < read.table->rank(); ++axis) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return b.reshape(b.transpose(read.table, order), read.sizes);
}

}  // namespace

void fold_padding(Rewriter& r, const Op& op) {
  if (op.as<Conv>() == nullptr || !is_private(op.inputs[0])) return;
  const Value& x = *op.inputs[0];
  const std::optional<Expr> padded = formula_behind(r, op.inputs[0]);
  if (!padded || padded->fn() != Fn::kSelect || (*padded)[2].as_literal() != 0) return;
  const std::optional<ShiftedRead> read = as_shifted_read((*padded)[1], x.rank());
  if (!read || product(read->sizes) == 0 ||
      !same_tree((*padded)[0], is_inside((*padded)[1], *read, x.shape)))
    return;
  Conv conv = *op.as<Conv>();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Size& pad = read->starts[axis];
    if (!pad.is_constant() || pad.hint() < 0 || read->sizes[axis] + pad * 2 != x.dim(axis)) return;
    if (pad == 0) continue;
    if (axis == 0 || axis == x.rank() - 1) return;
    // A window that lies wholly in the padding would rule out the faster kernels.
    const int64_t reach = (op.inputs[1]->dim(axis).hint() - 1) * conv.dilations[axis - 1];
    if ((conv.pads[axis - 1] += pad.hint()) > reach) return;
  }
  std::vector<Value*> inputs = op.inputs;
  inputs[0] = lined_up(r, *read);
  r.replace(op, r.add(conv, inputs)[0]);
}

}  // namespace reprise
