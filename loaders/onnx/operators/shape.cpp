// Operators that rearrange, cut and join tensors.
#include <algorithm>
#include <numeric>

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Results reshape(Import& in) {
  Value* x = in.input(0);
  const Shape given = in.node.opset < 5 ? to_shape(in.attribute<Dims>("shape")) : in.sizes(1);
  Shape shape = given;
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (in.guards.less(0, shape[axis])) continue;
    const int64_t special = in.guards.fix(shape[axis]);
    require(special == 0 || (special == -1 && !inferred), Status::kBadRequest,
            "the shape {} has a negative size other than one -1", hints(given));
    shape[axis] = special == 0 ? 0 : 1;
    if (special == -1) {
      inferred = axis;
    } else if (!in.flag("allowzero")) {
      expect(axis < x->shape.size(), "size {} is to be copied, but the input has rank {}", axis,
             x->rank());
      shape[axis] = x->shape[axis];
    }
  }
  if (inferred) {
    const Size others = in.guards.simplified(product(shape));
    require(others != 0, Status::kBadRequest, "-1 cannot be worked out beside a size of 0");
    shape[*inferred] = floor_div(in.guards.simplified(product(x->shape)), others);
  }
  return in.b.reshape(x, shape);
}

Results flatten(Import& in) {
  Value* x = in.input(0);
  const int64_t given = in.integer("axis", 1);
  const int axis = given == x->rank() ? x->rank() : checked_axis(given, x->rank());
  return in.b.reshape(
      x, {product(std::span(x->shape).first(axis)), product(std::span(x->shape).subspan(axis))});
}

Results squeeze(Import& in) {
  Value* x = in.input(0);
  const std::optional<Shape> given = in.sizes_or_attribute(1, "axes");
  const std::vector<int> axes = axis_set(in.guards.fix(given.value_or(Shape{})), x->rank());
  for (int axis = x->rank(); axis-- > 0;) {
    if (axes.empty() ? in.guards.equal(x->shape[axis], 1) : std::ranges::count(axes, axis) > 0)
      x = in.b.squeeze(x, axis);
  }
  return x;
}

Results unsqueeze(Import& in) {
  Value* x = in.input(0);
  const std::optional<Shape> given = in.sizes_or_attribute(1, "axes");
  if (!given) fail(Status::kInvalidModel, "the axes are missing");
  std::vector<int> axes =
      checked_axes(in.guards.fix(*given), x->rank() + static_cast<int>(given->size()));
  std::ranges::sort(axes);
  for (const int axis : axes) x = in.b.unsqueeze(x, axis);
  return x;
}

Results transpose(Import& in) {
  Value* x = in.input(0);
  Dims reversed(x->rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return in.b.transpose(x, checked_axes(in.attribute<Dims>("perm", reversed), x->rank()));
}

Value* slice_axis(Import& in, Value* x, int axis, const Size& start, const Size& end,
                  int64_t step) {
  constexpr int64_t kFar =
      int64_t{1} << 56;  // beyond any size, so that exporters' "to the end" needs no guard
  const Size size = x->shape[axis];
  if (size == 0) return x;
  const auto clamped = [&](const Size& index, const Size& least, const Size& most) {
    if (index.is_constant() && (index.hint() >= kFar || index.hint() <= -kFar))
      return index.hint() > 0 ? most : least;
    return in.guards.less(index, 0) ? in.guards.max(index + size, least)
                                    : in.guards.min(index, most);
  };
  require(step != 0, Status::kBadRequest, "a step is zero");
  step = std::clamp(step, -kFar, kFar);
  const Size first = clamped(start, 0, step > 0 ? size : size - 1);
  const Size span = step > 0 ? clamped(end, 0, size) - first : first - clamped(end, -1, size - 1);
  const Size count =
      in.guards.less(0, span) ? floor_div(span + (std::abs(step) - 1), std::abs(step)) : 0;
  return in.b.slice(x, axis, first, count, step);
}

Results slice(Import& in) {
  Value* x = in.input(0);
  const std::optional<Shape> starts = in.sizes_or_attribute(1, "starts");
  const std::optional<Shape> ends = in.sizes_or_attribute(2, "ends");
  if (!starts || !ends) fail(Status::kInvalidModel, "the starts or the ends are missing");
  Dims first_axes(starts->size());
  std::iota(first_axes.begin(), first_axes.end(), 0);
  const std::vector<int> axes = checked_axes(
      in.guards.fix(in.sizes_or_attribute(3, "axes").value_or(to_shape(first_axes))), x->rank());
  const Dims steps =
      in.optional_input(4) != nullptr ? in.guards.fix(in.sizes(4)) : Dims(axes.size(), 1);
  expect(
      starts->size() == axes.size() && ends->size() == axes.size() && steps.size() == axes.size(),
      "starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < axes.size(); ++i)
    x = slice_axis(in, x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  return x;
}

Results split(Import& in) {
  Value* x = in.input(0);
  const int axis = checked_axis(in.integer("axis", 0), x->rank());
  const Size size = x->shape[axis];
  const auto count = std::ssize(in.node.outputs);
  Shape lengths = in.sizes_or_attribute(1, "split").value_or(Shape{});
  expect(in.integer("num_outputs", count) == count, "'num_outputs' is {}, but there are {} outputs",
         in.integer("num_outputs", count), count);
  if (lengths.empty()) {
    // Only since opset 18 may the last part be shorter.
    const Size each = in.node.opset >= 18 ? floor_div(size + (count - 1), count)
                                          : in.divided(size, count, "entries");
    for (int64_t part = 0; part < count; ++part)
      lengths.push_back(in.guards.max(in.guards.min(each, size - each * part), 0));
  }
  expect(std::ssize(lengths) == count, "there are {} lengths for {} outputs", lengths.size(),
         count);
  require(in.guards.equal(std::accumulate(lengths.begin(), lengths.end(), Size()), size),
          Status::kBadRequest, "the lengths {} do not add up to {}", hints(lengths), size.hint());
  std::vector<Value*> parts;
  Size start;
  for (const Size& length : lengths) {
    parts.push_back(in.b.slice(x, axis, start, length));
    start += length;
  }
  return parts;
}

Results concat(Import& in) {
  for (size_t index = 0; index < in.inputs.size(); ++index) in.input(index);
  const int64_t axis = in.node.opset < 4 ? in.integer("axis", 1) : in.integer("axis");
  return in.b.concat(in.inputs, checked_axis(axis, in.input(0)->rank()));
}

Results depth_to_space(Import& in) {
  Value* x = in.input_of_rank(0, 4);
  const Size block = in.positive("blocksize");
  const Size depth = in.divided(x->dim(1), block * block, "channels");
  const bool depth_first = in.choice("mode", {"DCR", "CRD"}) == "CRD";
  Value* blocks =
      depth_first
          ? in.b.transpose(in.b.reshape(x, {x->dim(0), depth, block, block, x->dim(2), x->dim(3)}),
                           {0, 1, 4, 2, 5, 3})
          : in.b.transpose(in.b.reshape(x, {x->dim(0), block, block, depth, x->dim(2), x->dim(3)}),
                           {0, 3, 4, 1, 5, 2});
  return in.b.reshape(blocks, {x->dim(0), depth, x->dim(2) * block, x->dim(3) * block});
}

Results space_to_depth(Import& in) {
  Value* x = in.input_of_rank(0, 4);
  const Size block = in.positive("blocksize");
  const Size rows = in.divided(x->dim(2), block, "rows");
  const Size columns = in.divided(x->dim(3), block, "columns");
  Value* blocks = in.b.reshape(x, {x->dim(0), x->dim(1), rows, block, columns, block});
  return in.b.reshape(in.b.transpose(blocks, {0, 3, 5, 1, 2, 4}),
                      {x->dim(0), x->dim(1) * block * block, rows, columns});
}

Results tile(Import& in) {
  Value* x = in.input(0);
  const Shape repeats = in.sizes(1);
  expect(repeats.size() == x->shape.size(), "there are {} repeats for {} axes", repeats.size(),
         x->rank());
  Shape spaced;
  Shape repeated;
  Shape shape;
  for (int axis = 0; axis < x->rank(); ++axis) {
    spaced.insert(spaced.end(), {1, x->shape[axis]});
    repeated.insert(repeated.end(), {repeats[axis], x->shape[axis]});
    shape.push_back(repeats[axis] * x->shape[axis]);
  }
  return in.b.reshape(in.b.broadcast(in.b.reshape(x, spaced), repeated), shape);
}

}  // namespace

OperatorTable shape_operators() {
  return {
      {"Concat", 1, 1, kAnyCount, concat},
      {"DepthToSpace", 1, 1, 1, depth_to_space},
      {"Expand", 8, 2, 2,
       [](Import& in) -> Results {
         return in.b.broadcast(in.input(0), in.b.broadcast_shape(in.input(0)->shape, in.sizes(1)));
       }},
      {"Flatten", 1, 1, 1, flatten},
      {"Reshape", 1, 1, 2, reshape},
      {"Slice", 1, 1, 5, slice},
      {"SpaceToDepth", 1, 1, 1, space_to_depth},
      {"Split", 1, 1, 2, split},
      {"Squeeze", 1, 1, 2, squeeze},
      {"Tile", 6, 2, 2, tile},
      {"Transpose", 1, 1, 1, transpose},
      {"Unsqueeze", 1, 1, 2, unsqueeze},
  };
}

}  // namespace reprise
