// Operators that pick some of their input's elements. Where the data decides how many, that count
// ends a stage.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/strings.h"
#include "loaders/onnx/operator_table.h"
#include "ops/primitives/control/regions.h"

namespace reprise {
namespace {

Value* flattened(Builder& b, Value* x) { return b.reshape(x, {product(x->shape)}); }

/// Where the mask is true, counted through all its axes. `held` is what waits for the answer.
Value* true_positions(Import& in, Value* mask, std::vector<Value*> held = {}) {
  const std::vector<Value*> found = in.b.add(Compact{}, {flattened(in.b, mask)});
  held.push_back(found[0]);
  return in.b.slice(found[0], 0, 0, in.read_count(found[1], held));
}

/// Entries of the first axis, at indices that need no check.
Value* pick(Builder& b, Value* table, Value* indices) {
  Shape shape = table->shape;
  shape[0] = indices->dim(0);
  std::vector<Expr> at = positions(table->rank());
  at[0] = along_axis(b, indices, 0, table->rank());
  return b.map(shape, lookup(table, at));
}

/// The vector that has each of `values` at the place that `order`, a permutation, names.
Value* placed(Builder& b, Value* values, Value* order) {
  Value* column = b.reshape(values, {1, order->dim(0), 1});
  return flattened(b, b.scatter(column, b.unsqueeze(order, 0), column));
}

Results top_k(Import& in) {
  const int last = in.input(0)->rank() - 1;
  const int axis = in.axis(last + 1, -1);
  Value* x = in.b.move_axis(in.input(0), axis, last);
  const Size k = in.node.opset < 10 ? in.integer("k") : in.size(1);
  require(!in.guards.less(k, 0) && !in.guards.less(x->dim(last), k), Status::kBadRequest,
          "k is {}, but the axis has {} elements", k.hint(), x->dim(last).hint());
  const bool largest = in.flag("largest", true);
  Value* indices = k == 1 && largest ? in.b.reduce({Folding::kArgMax}, x, {last}, true)
                                     : in.b.sort(x, k, largest);
  std::vector<Expr> at = positions(last);
  at.emplace_back(indices);
  Value* values = in.b.map(indices->shape, lookup(x, at));
  return std::vector{in.b.move_axis(values, last, axis), in.b.move_axis(indices, last, axis)};
}

Results non_zero(Import& in) {
  Value* x = in.input(0);
  Value* found = true_positions(in, in.b.cast(x, DType::kBool));
  const Shape shape{x->rank(), found->dim(0)};
  if (product(shape) == 0) return in.b.fill(shape, integer_literal(0));
  const std::vector<Expr> at = unflattened(found, x->shape);
  Expr coordinate = at[0];
  for (int axis = 1; axis < x->rank(); ++axis)
    coordinate = select(equals(position(0), integer_literal(axis)), at[axis], coordinate);
  return in.b.map(shape, coordinate);
}

Results compress(Import& in) {
  Value* condition = in.input_of_rank(1, 1);
  expect(condition->dtype == DType::kBool, "the condition must be bool, not {}", condition->dtype);
  Value* found = true_positions(in, condition);
  Value* x = in.has("axis") ? in.input(0) : flattened(in.b, in.input(0));
  return in.b.gather(x, found, in.axis(x->rank(), 0));
}

/// The order of a matrix's rows, by stable sorts from its last column to its first.
Value* row_order(Builder& b, Value* rows) {
  const Size count = rows->dim(0);
  const Size width = rows->dim(1);
  if (width == 1) return b.sort(flattened(b, rows), count);
  const LoopBody sort_by_column = [&](Value* step, const std::vector<Value*>& order) {
    Value* keys = b.map({count}, lookup(rows, {order[0], size_expr(width - 1) - step}));
    return std::vector{pick(b, order[0], b.sort(keys, count))};
  };
  return repeat(b, width, {b.map({count}, position(0))}, sort_by_column).states[0];
}

Results unique(Import& in) {
  Builder& b = in.b;
  Value* x = in.has("axis") ? in.input(0) : flattened(b, in.input(0));
  const int axis = in.axis(x->rank(), 0);
  x = b.move_axis(x, axis, 0);
  const Size count = x->dim(0);
  Value* rows = b.reshape(x, {count, product(std::span(x->shape).subspan(1))});
  if (x->dtype == DType::kString) rows = string_ranks(in, rows);
  Value* order = row_order(b, rows);

  // Equal rows are now neighbours, and the head of each run is the first of them in the input.
  const auto cell = [&](const Expr& place) {
    return lookup(rows, {lookup(order, {place}), position(1)});
  };
  Value* differs =
      b.map(rows->shape, cast(!equals(cell(position(0)), cell(position(0) - 1.0)), DType::kInt32));
  if (rows->dim(1) != 1) differs = b.reduce({Folding::kSum}, differs, {1}, false);
  Value* is_head = b.map({count}, equals(position(0), 0.0) | (0.0 < Expr(flattened(b, differs))));
  Value* heads = true_positions(in, is_head, {order, is_head});
  const Size kinds = heads->dim(0);
  Value* firsts = pick(b, order, heads);
  const Expr end = select(position(0) < size_expr(kinds - 1), lookup(heads, {position(0) + 1.0}),
                          size_expr(count));
  Value* counts = b.map({kinds}, end - heads);
  Value* runs = b.map(Expr(b.scan({Folding::kSum}, b.cast(is_head, DType::kInt64), 0)) - 1.0);
  if (!in.flag("sorted", true)) {
    Value* by_first = b.sort(firsts, kinds);
    firsts = pick(b, firsts, by_first);
    counts = pick(b, counts, by_first);
    runs = pick(b, placed(b, b.map({kinds}, position(0)), by_first), runs);
  }
  return std::vector{b.move_axis(pick(b, x, firsts), 0, axis), firsts, placed(b, runs, order),
                     counts};
}

/// Boxes [B, N, 4] as their low corners and then their high ones.
Value* corners(Import& in, Value* boxes) {
  const auto field = [&](const Expr& index) {
    return cast(lookup(boxes, {position(0), position(1), index}), DType::kFloat32);
  };
  const Expr first = field(position(2) % 2.0);
  const Expr second = field(position(2) % 2.0 + 2.0);
  const Expr is_low = position(2) < 2.0;
  return in.b.map(boxes->shape,
                  in.flag("center_point_box")
                      ? select(is_low, first - second / 2.0, first + second / 2.0)
                      : select(is_low, minimum(first, second), maximum(first, second)));
}

Results non_max_suppression(Import& in) {
  Builder& b = in.b;
  in.input_of_rank(1, 3);
  Value* scores = in.float_input(1);
  const Shape shape = scores->shape;
  Value* boxes = in.input_of_shape(0, {shape[0], shape[2], 4});
  const auto setting = [&](size_t index, DType dtype) {
    return b.map({}, in.has_input(index) ? cast(in.scalar(index), dtype) : literal(0, dtype));
  };
  Value* order = b.sort(scores, shape[2], true);
  const Expr score = lookup(scores, {position(0), position(1), order});
  Value* eligible = b.map(
      shape, in.has_input(4) ? Expr(setting(4, score.dtype())) < score : literal(1, DType::kBool));
  Value* kept = b.add(Suppress{}, {corners(in, boxes), order, eligible, setting(3, DType::kFloat32),
                                   setting(2, DType::kInt64)})[0];
  Value* found = true_positions(in, kept, {order});
  const Shape result{found->dim(0), 3};
  if (product(result) == 0) return b.fill(result, integer_literal(0));
  const std::vector<Expr> at = unflattened(b.unsqueeze(found, 1), shape);
  return b.map(result, select(position(1) < 1.0, at[0],
                              select(position(1) < 2.0, at[1], lookup(order, at))));
}

}  // namespace

OperatorTable selection_operators() {
  return {
      {"Compress", 9, 2, 2, compress}, {"NonMaxSuppression", 10, 2, 5, non_max_suppression},
      {"NonZero", 9, 1, 1, non_zero},  {"TopK", 1, 1, 2, top_k},
      {"Unique", 11, 1, 1, unique},
  };
}

}  // namespace reprise
