// Operators that read a tensor at computed positions.
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Results gather(Import& in) {
  return in.b.gather(in.input(0), in.input(1),
                     checked_axis(in.integer("axis", 0), in.input(0)->rank()));
}

Results gather_elements(Import& in) {
  Value* table = in.input(0);
  Value* indices = in.input(1);
  const int axis = checked_axis(in.integer("axis", 0), table->rank());
  expect(indices->rank() == table->rank(), "the data has rank {}, but the indices {}",
         table->rank(), indices->rank());
  for (int other = 0; other < table->rank(); ++other) {
    require(other == axis || !in.guards.less(table->shape[other], indices->shape[other]),
            Status::kBadRequest, "the indices {} reach beyond the data {}", hints(indices->shape),
            hints(table->shape));
  }
  std::vector<Expr> at = positions(table->rank());
  at[axis] = checked_index(indices, table->shape[axis]);
  return in.b.map(indices->shape, lookup(table, at));
}

Results gather_nd(Import& in) {
  Value* table = in.input(0);
  Value* indices = in.input(1);
  const int last = checked_axis(-1, indices->rank());
  const int64_t batch = in.integer("batch_dims", 0);
  const int64_t depth = in.guards.fix(indices->shape[last]);
  expect(batch >= 0 && batch <= last && batch + depth <= table->rank(),
         "{} batch axes and {} indices do not suit data of rank {}", batch, depth, table->rank());
  Shape shape(indices->shape.begin(), indices->shape.end() - 1);
  Shape spread = shape;
  shape.insert(shape.end(), table->shape.begin() + batch + depth, table->shape.end());
  spread.resize(shape.size(), 1);
  std::vector<Expr> at;
  for (int axis = 0; axis < batch; ++axis) {
    require(in.guards.equal(table->shape[axis], shape[axis]), Status::kBadRequest,
            "the batch axes of {} and {} differ", hints(table->shape), hints(indices->shape));
    at.push_back(position(axis));
  }
  for (int64_t i = 0; i < depth; ++i)
    at.push_back(checked_index(in.b.reshape(in.b.slice(indices, last, i, 1), spread),
                               table->shape[batch + i]));
  for (int axis = last; axis < std::ssize(shape); ++axis) at.push_back(position(axis));
  return in.b.map(shape, lookup(table, at));
}

/// Where a position outside [0, size) reads from.
Expr folded_inside(const Expr& at, const Size& size, const std::string& mode) {
  if (mode == "edge") return minimum(maximum(at, 0.0), size_expr(size - 1));
  if (mode == "wrap") return at % size_expr(size);
  const Expr period = maximum(size_expr(size * 2 - 2), 1.0);
  return minimum(at % period, period - at % period);
}

Results pad(Import& in) {
  Value* x = in.input(0);
  const Shape amounts = in.sizes_or_attribute(1, "pads").value_or(Shape{});
  std::vector<int> axes;
  if (in.optional_input(3) != nullptr) {
    axes = checked_axes(in.guards.fix(in.sizes(3)), x->rank());
  } else {
    for (int axis = 0; axis < x->rank(); ++axis) axes.push_back(axis);
  }
  expect(amounts.size() == 2 * axes.size(), "there are {} pads for {} axes", amounts.size(),
         axes.size());
  Shape before(x->rank());
  Shape after(x->rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    // Cropping comes first.
    const int axis = axes[i];
    before[axis] = in.guards.max(amounts[i], 0);
    after[axis] = in.guards.max(amounts[axes.size() + i], 0);
    const Size start = before[axis] - amounts[i];
    x = in.b.slice(x, axis, start,
                   x->shape[axis] - start - (after[axis] - amounts[axes.size() + i]));
  }
  const std::string mode = in.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") {
    return in.b.pad(x, before, after,
                    in.optional_input(2) != nullptr ? Expr(in.b.reshape(in.input(2), {}))
                                                    : literal(in.real("value", 0), x->dtype));
  }
  Shape shape = x->shape;
  std::vector<Expr> at = positions(x->rank());
  for (const int axis : axes) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    require(shape[axis] != 0, Status::kBadRequest,
            "an empty axis can only be padded with a constant");
    at[axis] = folded_inside(at[axis] - size_expr(before[axis]), shape[axis], mode);
    shape[axis] += before[axis] + after[axis];
  }
  return in.b.map(shape, lookup(x, at));
}

Results triangle(Import& in) {
  Value* x = in.input(0);
  const Expr diagonal =
      position(checked_axis(-1, x->rank())) - position(checked_axis(-2, x->rank()));
  const Expr k =
      in.optional_input(1) != nullptr ? Expr(in.b.reshape(in.input(1), {})) : integer_literal(0);
  return in.b.map(x->shape, select(in.flag("upper", true) ? k <= diagonal : diagonal <= k, x,
                                   literal(0, x->dtype)));
}

}  // namespace

OperatorTable indexing_operators() {
  return {
      {"Gather", 1, 2, 2, gather},       {"GatherElements", 11, 2, 2, gather_elements},
      {"GatherND", 11, 2, 2, gather_nd}, {"Pad", 2, 1, 4, pad},
      {"Trilu", 14, 1, 2, triangle},
  };
}

}  // namespace reprise
