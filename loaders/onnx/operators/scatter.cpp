// Operators that write at computed positions.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/slice_assignment.h"
#include "loaders/onnx/compose/window.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

std::optional<Fn> reduction(const Import& in) {
  const std::string name = in.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (name == "none") return std::nullopt;
  const bool is_logic = in[0].dtype() == DType::kBool;
  if (name == "add") return is_logic ? Fn::kMax : Fn::kAdd;
  if (name == "mul") return is_logic ? Fn::kMin : Fn::kMul;
  return name == "max" ? Fn::kMax : Fn::kMin;
}

Results scatter_elements(Import& in) {
  Builder& b = in.b;
  const int last = in.input(0)->rank() - 1;
  const int axis = in.axis(last + 1, 0);
  Value* data = b.move_axis(in.input(0), axis, last);
  Value* indices = b.move_axis(in.input_of_rank(1, last + 1), axis, last);
  Value* updates = b.move_axis(in.input_of_shape(2, in.input(1)->shape), axis, last);
  Shape missing(last + 1);
  for (int other = 0; other < last; ++other) {
    if (in.guards.equal(data->dim(other), indices->dim(other))) continue;
    require(in.guards.less(indices->dim(other), data->dim(other)), Status::kBadRequest,
            "the indices {} reach beyond the data {}", hints(in.input(1)->shape),
            hints(in.input(0)->shape));
    missing[other] = data->dim(other) - indices->dim(other);
  }
  const Size rows = data->dim(last);
  const Size count = indices->dim(last);
  const Size batch = product(std::span(data->shape).first(last));
  Value* targets = b.pad(b.map(indices->shape, checked_index(indices, rows)), Shape(last + 1),
                         missing, size_expr(rows));
  updates = b.pad(updates, Shape(last + 1), missing, literal(0, updates->dtype));
  Value* y = b.scatter(b.reshape(data, {batch, rows, 1}), b.reshape(targets, {batch, count}),
                       b.reshape(updates, {batch, count, 1}), reduction(in));
  return b.move_axis(b.reshape(y, data->shape), last, axis);
}

Results scatter_nd(Import& in) {
  Builder& b = in.b;
  Value* data = in.input(0);
  Value* indices = in.input(1);
  const int64_t depth = in.guards.fix(indices->dim(checked_axis(-1, indices->rank())));
  expect(depth <= data->rank(), "{} indices do not suit data of rank {}", depth, data->rank());
  Shape shape(indices->shape.begin(), indices->shape.end() - 1);
  const Size count = product(shape);
  shape.insert(shape.end(), data->shape.begin() + depth, data->shape.end());
  Value* updates = in.input_of_shape(2, shape);
  if (Value* assigned = reduction(in) ? nullptr : assign_slice(b, data, indices, updates))
    return assigned;
  indices = b.reshape(indices, {count, depth});
  Expr target = integer_literal(0);
  for (int axis = 0; axis < depth; ++axis) {
    target = target * size_expr(data->dim(axis)) +
             checked_index(lookup(indices, {position(1), integer_literal(axis)}), data->dim(axis));
  }
  const Size rows = product(std::span(data->shape).first(depth));
  const Size width = product(std::span(data->shape).subspan(depth));
  return b.reshape(b.scatter(b.reshape(data, {1, rows, width}), b.map({1, count}, target),
                             b.reshape(updates, {1, count, width}), reduction(in)),
                   data->shape);
}

Results max_unpool(Import& in) {
  Builder& b = in.b;
  Value* x = in.input(0);
  const SlidingWindow window = read_window(in, in.attribute<Dims>("kernel_shape"));
  Shape shape = in.input_of_rank(0, window.axes() + 2)->shape;
  for (int axis = 0; axis < window.axes(); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * window.strides[axis] + window.reach(axis) -
                      window.before(axis) - window.after(axis);
  }
  // The standard's case counts indices within this shape, and MaxPool within the stated one.
  require(!in.has_input(2) || in.guards.equal(in.sizes(2), shape), Status::kUnsupported,
          "an output_shape that the attributes do not give is not supported; they give {}",
          hints(shape));
  const Size count = product(x->shape);
  const Size size = product(shape);
  Value* targets = b.map(
      {1, count}, checked_offset(b.reshape(in.input_of_shape(1, x->shape), {1, count}), size));
  Value* zeros = b.fill({1, size, 1}, literal(0, x->dtype));
  return b.reshape(b.scatter(zeros, targets, b.reshape(x, {1, count, 1}), {}), shape);
}

/// One run of positions for each sample, so there is nothing to sort.
Results tensor_scatter(Import& in) {
  Value* cache = in.input(0);
  const int axis = in.axis(cache->rank(), -2);
  expect(axis != 0, "the axis must not be the batch's");
  const Size& capacity = cache->dim(axis);
  Shape shape = cache->shape;
  const Size length = shape[axis] = in.input_of_rank(1, cache->rank())->dim(axis);
  Value* update = in.input_of_shape(1, shape);
  require(!in.guards.less(capacity, length), Status::kBadRequest,
          "an update of {} does not fit in a cache of {}", length.hint(), capacity.hint());
  const Expr start = in.has_input(2)
                         ? along_axis(in.b, in.input_of_shape(2, {shape[0]}), 0, cache->rank())
                         : integer_literal(0);
  std::vector<Expr> at = positions(cache->rank());
  at[axis] = in.choice("mode", {"linear", "circular"}) == "circular"
                 ? (at[axis] - start) % size_expr(capacity)
                 : at[axis] - checked_count(start, capacity - length);
  return in.b.map(cache->shape, select(is_within(at[axis], length), lookup(update, at), cache));
}

}  // namespace

OperatorTable scatter_operators() {
  return {
      {"MaxUnpool", 9, 2, 3, max_unpool},
      {"Scatter", 9, 3, 3, scatter_elements},
      {"ScatterElements", 11, 3, 3, scatter_elements},
      {"ScatterND", 11, 3, 3, scatter_nd},
      {"TensorScatter", 24, 2, 3, tensor_scatter},
  };
}

}  // namespace reprise
