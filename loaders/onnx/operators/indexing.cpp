// Operators that read a tensor at computed positions.
#include "loaders/onnx/compose/elements.h"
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

Results pad(Import& in) {
  Value* x = in.input(0);
  const Shape amounts = in.sizes_or_attribute(1, "pads").value_or(Shape{});
  const std::vector<int> axes = in.has_input(3)
                                    ? checked_axes(in.guards.fix(in.sizes(3)), x->rank())
                                    : axis_range(0, x->rank());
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
                    in.has_input(2) ? Expr(in.scalar(2)) : literal(in.real("value", 0), x->dtype));
  }
  const Border border = mode == "edge"   ? Border::kEdge
                        : mode == "wrap" ? Border::kWrap
                                         : Border::kReflect;
  Shape shape = x->shape;
  std::vector<Expr> at = positions(x->rank());
  for (const int axis : axes) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    require(shape[axis] != 0, Status::kBadRequest,
            "an empty axis can only be padded with a constant");
    at[axis] = folded_inside(at[axis] - size_expr(before[axis]), shape[axis], border);
    shape[axis] += before[axis] + after[axis];
  }
  return in.b.map(shape, lookup(x, at));
}

Results centre_crop_pad(Import& in) {
  Value* x = in.input(0);
  const std::vector<int> axes = in.axes(x->rank());
  const Shape wanted = in.sizes(1);
  expect(wanted.size() == axes.size(), "there are {} sizes for {} axes", wanted.size(),
         axes.size());
  Shape before(x->rank());
  Shape after(x->rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Size missing = wanted[i] - x->dim(axis);
    if (in.guards.less(missing, 0)) {
      x = in.b.slice(x, axis, floor_div(0 - missing, 2), wanted[i]);
    } else {
      before[axis] = floor_div(missing, 2);
      after[axis] = missing - before[axis];
    }
  }
  return in.b.pad(x, before, after, literal(0, x->dtype));
}

Results one_hot(Import& in) {
  const int axis = in.axis(in.input(0)->rank() + 1, -1);
  const Size depth = is_float(in[1].dtype()) ? convert<int64_t>(in.number(1)) : in.size(1);
  require(in.guards.less(0, depth), Status::kBadRequest, "the depth must be positive, not {}",
          depth.hint());
  Value* indices = in.b.unsqueeze(in.input(0), axis);
  Shape shape = indices->shape;
  shape[axis] = depth;
  Expr index = cast(indices, DType::kInt64);
  if (in.node.opset >= 11) index = select(index < 0.0, index + size_expr(depth), index);
  Value* values = in.input_of_shape(2, {2});
  return in.b.map(shape, select(equals(index, position(axis)), in.b.slice(values, 0, 1, 1),
                                in.b.slice(values, 0, 0, 1)));
}

Results reverse_sequence(Import& in) {
  Value* x = in.input(0);
  const int time = checked_axis(in.integer("time_axis", 0), x->rank());
  const int batch = checked_axis(in.integer("batch_axis", 1), x->rank());
  expect(time + batch == 1, "'time_axis' and 'batch_axis' must be 0 and 1, in either order");
  Value* lengths = along_axis(in.b, in.input_of_shape(1, {x->dim(batch)}), batch, x->rank());
  const Expr length = checked_count(lengths, x->dim(time));
  std::vector<Expr> at = positions(x->rank());
  at[time] = select(at[time] < length, length - 1.0 - at[time], at[time]);
  return in.b.map(x->shape, lookup(x, at));
}

Results triangle(Import& in) {
  Value* x = in.input(0);
  const Expr diagonal =
      position(checked_axis(-1, x->rank())) - position(checked_axis(-2, x->rank()));
  const Expr k = in.has_input(1) ? Expr(in.scalar(1)) : integer_literal(0);
  return in.b.map(x->shape, select(in.flag("upper", true) ? k <= diagonal : diagonal <= k, x,
                                   literal(0, x->dtype)));
}

}  // namespace

OperatorTable indexing_operators() {
  return {
      {"CenterCropPad", 18, 2, 2, centre_crop_pad},
      {"Gather", 1, 2, 2, gather},
      {"GatherElements", 11, 2, 2, gather_elements},
      {"GatherND", 11, 2, 2, gather_nd},
      {"OneHot", 9, 3, 3, one_hot},
      {"Pad", 2, 1, 4, pad},
      {"ReverseSequence", 10, 2, 2, reverse_sequence},
      {"Trilu", 14, 1, 2, triangle},
  };
}

}  // namespace reprise
