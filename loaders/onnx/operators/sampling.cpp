// Operators that read an image between its pixels.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/window.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

enum class Filter { kNearest, kLinear, kCubic };

/// A pixel along one axis, and its share in a sample.
struct Tap {
  Expr index, weight, counts;
};

/// With no border, what lies outside the axis is zero.
std::vector<Tap> taps_around(const Expr& coordinate, const Size& size, Filter filter,
                             std::optional<Border> border) {
  constexpr double kFar = 1 << 30;
  const Expr base = of(filter == Filter::kNearest ? Fn::kRound : Fn::kFloor, coordinate);
  const Expr base_index = cast(clamp(base, -kFar, kFar), DType::kInt64);
  const int first = filter == Filter::kCubic ? -1 : 0;
  const int last = filter == Filter::kCubic ? 2 : filter == Filter::kLinear ? 1 : 0;
  std::vector<Tap> taps;
  for (int offset = first; offset <= last; ++offset) {
    const Expr index = base_index + integer_literal(offset);
    const Expr distance = of(Fn::kAbs, coordinate - base - offset);
    const Expr weight = filter == Filter::kCubic    ? cubic_weight(distance, -0.75)
                        : filter == Filter::kLinear ? 1.0 - distance
                                                    : literal(1, base.dtype());
    taps.push_back(border
                       ? Tap{folded_inside(index, size, *border), weight, literal(1, DType::kBool)}
                       : Tap{index, weight, is_within(index, size)});
  }
  return taps;
}

/// Merges the weighted pixels of `image` that lie at `at`, followed by each choice of taps.
Expr sample(Value* image, const std::vector<Expr>& at, std::span<const std::vector<Tap>> axes,
            Fn merge = Fn::kAdd) {
  if (axes.empty()) return lookup(image, at);
  std::optional<Expr> result;
  for (const Tap& tap : axes[0]) {
    std::vector<Expr> deeper = at;
    deeper.push_back(tap.index);
    Expr term = sample(image, deeper, axes.subspan(1), merge);
    if (!tap.weight.is_literal(1)) term = cast(term, tap.weight.dtype()) * tap.weight;
    term = where(tap.counts, term);
    result = result ? call(merge, {*result, term}) : term;
  }
  return result.value();
}

Results grid_sample(Import& in) {
  Value* x = in.input(0);
  const int axes = x->rank() - 2;
  require(axes >= 1 && axes <= 3, Status::kUnsupported,
          "an image may have 1 to 3 spatial axes, not {}", axes);
  Shape shape = in.input_of_rank(1, x->rank())->shape;
  shape.front() = x->dim(0);
  shape.back() = axes;
  Value* grid = in.b.unsqueeze(in.input_of_shape(1, shape), 1);
  shape.pop_back();
  shape.insert(shape.begin() + 1, x->dim(1));

  const std::string mode = in.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const Filter filter = mode == "nearest"          ? Filter::kNearest
                        : mode.ends_with("linear") ? Filter::kLinear
                                                   : Filter::kCubic;
  const bool corners = in.flag("align_corners");
  const std::string padding = in.choice("padding_mode", {"zeros", "border", "reflection"});
  std::optional<Border> border;
  if (padding == "border") border = Border::kEdge;
  if (padding == "reflection") border = corners ? Border::kReflect : Border::kMirror;
  const DType real =
      x->dtype == DType::kFloat64 ? x->dtype : arithmetic_dtype(in.float_input(1)->dtype);
  std::vector<std::vector<Tap>> taps;
  for (int axis = 0; axis < axes; ++axis) {
    Value* given = in.b.squeeze(in.b.slice(grid, axes + 2, axes - 1 - axis, 1), axes + 2);
    const Expr shifted = cast(given, real) + 1.0;
    const Expr size = cast(size_expr(x->dim(axis + 2)), real);
    const Expr coordinate = corners ? shifted * 0.5 * (size - 1.0) : (shifted * size - 1.0) * 0.5;
    taps.push_back(taps_around(coordinate, x->dim(axis + 2), filter, border));
  }
  return in.b.map(shape, cast(sample(x, positions(2), taps), x->dtype));
}

Results affine_grid(Import& in) {
  const Shape image = in.sizes(1);
  expect(image.size() == 4 || image.size() == 5, "the size must have 4 or 5 entries, not {}",
         image.size());
  const int axes = static_cast<int>(image.size()) - 2;
  const DType dtype = in.float_input(0)->dtype;
  Value* theta = in.input_of_shape(0, {image[0], axes, axes + 1});
  const auto entry = [&](int column) {
    return cast(lookup(theta, {position(0), position(axes + 1), integer_literal(column)}),
                DType::kFloat64);
  };
  Shape shape{image[0]};
  Expr y = entry(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Expr size = cast(size_expr(shape.emplace_back(image[axis + 2])), DType::kFloat64);
    const Expr from_centre = cast(position(axis + 1), DType::kFloat64) * 2.0 - (size - 1.0);
    const Expr extent = in.flag("align_corners") ? maximum(size - 1.0, 1.0) : size;
    y = y + entry(axes - 1 - axis) * (from_centre / extent);
  }
  shape.emplace_back(axes);
  return in.b.map(shape, cast(y, dtype));
}

void check_roi_align(const NodeReader& in) {
  require(in.integer("sampling_ratio", 0) != 0, Status::kUnsupported,
          "a number of samples that depends on each region (sampling_ratio = 0) is not supported");
}

Results roi_align(Import& in) {
  const DType dtype = in.float_input(0)->dtype;
  Value* x = in.input_of_rank(0, 4);
  const Size regions = in.input_of_rank(2, 1)->dim(0);
  Value* boxes = in.input_of_shape(1, {regions, 4});
  const Shape shape{regions, x->dim(1), in.positive("output_height", 1),
                    in.positive("output_width", 1)};
  const int64_t ratio = in.positive("sampling_ratio");
  const bool half_pixel =
      in.node.opset >= 16 && in.choice("coordinate_transformation_mode",
                                       {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool averages = in.choice("mode", {"avg", "max"}) == "avg";
  const DType real = arithmetic_dtype(dtype);
  const auto edge = [&](int index) {
    const Expr given = cast(lookup(boxes, {position(0), integer_literal(index)}), real);
    return given * in.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0.0);
  };
  const auto one_sample = [&](const Expr& number) {
    const std::vector<Expr> within = unflattened(number, {ratio, ratio});
    std::vector<std::vector<Tap>> taps;
    Expr inside = literal(1, DType::kBool);
    for (int axis = 0; axis < 2; ++axis) {
      const Expr start = edge(1 - axis);
      const Expr extent =
          half_pixel ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1.0);
      const Expr bin = extent / cast(size_expr(shape[axis + 2]), real);
      const Expr at = start + cast(position(axis + 2), real) * bin +
                      (cast(within[axis], real) + 0.5) * bin / static_cast<double>(ratio);
      const Expr size = cast(size_expr(x->dim(axis + 2)), real);
      inside = inside & (-1.0 <= at) & (at <= size);
      taps.push_back(taps_around(minimum(maximum(at, 0.0), size - 1.0), x->dim(axis + 2),
                                 Filter::kLinear, Border::kEdge));
    }
    const Expr image = checked_offset(lookup(in.input(2), {position(0)}), x->dim(0));
    return where(inside, sample(x, {image, position(1)}, taps, averages ? Fn::kAdd : Fn::kMax));
  };
  const Expr folded =
      fold_taps(in.b, averages ? Folding::kSum : Folding::kMax, shape, ratio * ratio, one_sample);
  return cast(averages ? folded / static_cast<double>(ratio * ratio) : folded, dtype);
}

/// The samples of each window are laid out as a column, and the columns meet the weights.
Results deformable_conv(Import& in) {
  Builder& b = in.b;
  Value* x = in.float_input(0);
  Value* weights = in.input_of_rank(1, x->rank());
  const Window window = read_window(in, in.guards.fix(spatial_sizes(channels_last(b, weights))));
  const int axes = window.axes();
  require(axes <= 3, Status::kUnsupported, "an image may have 1 to 3 spatial axes, not {}", axes);
  const int64_t taps = element_count(window.taps);
  const int64_t groups = in.positive("group", 1);
  const int64_t offset_groups = in.positive("offset_group", 1);
  Shape places;
  for (int axis = 0; axis < axes; ++axis)
    places.push_back(floor_div(window.room(axis, x->dim(axis + 2)), window.strides[axis]) + 1);
  const auto image_of = [&](const Size& channels) {
    Shape shape{x->dim(0), channels};
    shape.insert(shape.end(), places.begin(), places.end());
    return shape;
  };
  // The columns are [batch, channel, tap, place].
  const auto by_place = [&](size_t index, const Size& channels, const Expr& channel) {
    Value* flat = b.reshape(in.input_of_shape(index, image_of(channels)),
                            {x->dim(0), channels, product(places)});
    return widened(lookup(flat, {position(0), channel, position(3)}));
  };
  const Expr offset_group =
      position(1) / size_expr(in.divided(x->dim(1), offset_groups, "channels"));
  const Expr point = offset_group * integer_literal(taps) + position(2);
  const Size points = Size(offset_groups) * taps;
  const std::vector<Expr> tap = unflattened(position(2), to_shape(window.taps));
  const std::vector<Expr> place = unflattened(position(3), places);
  std::vector<std::vector<Tap>> pixels;
  for (int axis = 0; axis < axes; ++axis) {
    const Expr offset = by_place(2, points * axes, point * axes + axis);
    const Expr regular = place[axis] * integer_literal(window.strides[axis]) +
                         tap[axis] * integer_literal(window.dilations[axis]) -
                         size_expr(window.before(axis));
    pixels.push_back(
        taps_around(cast(regular, offset.dtype()) + offset, x->dim(axis + 2), Filter::kLinear, {}));
  }
  Expr element = sample(x, positions(2), pixels);
  if (in.has_input(4)) element = element * by_place(4, points, point);
  Value* columns = b.map({x->dim(0), x->dim(1), taps, product(places)}, cast(element, x->dtype));
  const Size depth = in.divided(x->dim(1), groups, "channels") * taps;
  Value* sums =
      b.matmul(b.reshape(weights, {groups, in.divided(weights->dim(0), groups, "outputs"), depth}),
               b.reshape(columns, {x->dim(0), groups, depth, product(places)}));
  const Expr y = b.reshape(sums, image_of(weights->dim(0)));
  return in.has_input(3) ? y + along_axis(b, in.input_of_shape(3, {weights->dim(0)}), 1, x->rank())
                         : y;
}

}  // namespace

OperatorTable sampling_operators() {
  return {
      {"AffineGrid", 20, 2, 2, affine_grid},
      {"DeformConv", 19, 3, 5, deformable_conv},
      {"GridSample", 16, 2, 2, grid_sample},
      {"RoiAlign", 10, 3, 3, roi_align, check_roi_align},
  };
}

}  // namespace reprise
