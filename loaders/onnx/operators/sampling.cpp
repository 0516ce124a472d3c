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

/// Each bin of each region is sampled on a grid, whose size is stated or follows from the region's.
class RoiAlign {
 public:
  explicit RoiAlign(Import& in)
      : in_(in),
        x_(in.input_of_rank(0, 4)),
        real_(arithmetic_dtype(in.float_input(0)->dtype)),
        shape_{in.input_of_rank(2, 1)->dim(0), x_->dim(1), in.positive("output_height", 1),
               in.positive("output_width", 1)},
        boxes_(in.input_of_shape(1, {shape_[0], 4})),
        half_pixel_(in.node.opset >= 16 &&
                    in.choice("coordinate_transformation_mode",
                              {"half_pixel", "output_half_pixel"}) == "half_pixel"),
        averages_(in.choice("mode", {"avg", "max"}) == "avg") {}

  Expr lower() {
    const Expr folded = in_.integer("sampling_ratio", 0) > 0 ? fixed_grid() : adaptive_grid();
    const Expr count = samples(0) * samples(1);
    const Expr y = where(0.0 < count, averages_ ? folded / count : folded);
    return in_.b.map(shape_, cast(y, x_->dtype));
  }

 private:
  Expr edge(int index) const {
    const Expr given = cast(lookup(boxes_, {position(0), integer_literal(index)}), real_);
    return given * in_.real("spatial_scale", 1) - (half_pixel_ ? 0.5 : 0.0);
  }

  Expr bin(int axis) const {
    const Expr extent = edge(3 - axis) - edge(1 - axis);
    return (half_pixel_ ? extent : maximum(extent, 1.0)) / cast(size_expr(shape_[axis + 2]), real_);
  }

  Expr samples(int axis) const {
    const int64_t stated = in_.integer("sampling_ratio", 0);
    return stated > 0 ? integer_literal(stated, real_) : maximum(of(Fn::kCeil, bin(axis)), 0.0);
  }

  Expr one_sample(const std::vector<Expr>& within) const {
    std::vector<std::vector<Tap>> taps;
    Expr inside = literal(1, DType::kBool);
    for (int axis = 0; axis < 2; ++axis) {
      const Expr at = edge(1 - axis) + cast(position(axis + 2), real_) * bin(axis) +
                      (cast(within[axis], real_) + 0.5) * bin(axis) / samples(axis);
      const Expr size = cast(size_expr(x_->dim(axis + 2)), real_);
      inside = inside & (-1.0 <= at) & (at <= size);
      taps.push_back(taps_around(minimum(maximum(at, 0.0), size - 1.0), x_->dim(axis + 2),
                                 Filter::kLinear, Border::kEdge));
    }
    const Expr image = checked_offset(lookup(in_.input(2), {position(0)}), x_->dim(0));
    return where(inside, sample(x_, {image, position(1)}, taps, averages_ ? Fn::kAdd : Fn::kMax));
  }

  Folding folding() const { return averages_ ? Folding::kSum : Folding::kMax; }

  Value* fixed_grid() const {
    const int64_t ratio = in_.positive("sampling_ratio");
    return fold_taps(in_.b, folding(), shape_, ratio * ratio, [&](const Expr& number) {
      return one_sample(unflattened(number, {ratio, ratio}));
    });
  }

  /// All regions get as many samples as the largest needs, and those beyond their own are void.
  Value* adaptive_grid() const {
    constexpr int64_t kMostSamples = 1 << 16;
    Builder& b = in_.b;
    if (product(shape_) == 0) return b.fill(shape_, literal(0, real_));
    const Expr own = cast(maximum(samples(0) * samples(1), 1.0), DType::kInt64);
    Value* most = b.reduce({Folding::kMax}, b.map({shape_[0]}, own), {0}, false);
    Shape with_samples = shape_;
    require(!in_.guards.less(kMostSamples, with_samples.emplace_back(in_.read_count(most, {}))),
            Status::kBadRequest, "a region needs over {} samples for each bin", kMostSamples);
    const Expr columns = cast(maximum(samples(1), 1.0), DType::kInt64);
    const Expr term =
        select(position(4) < own, one_sample({position(4) / columns, position(4) % columns}),
               averages_ ? literal(0, real_) : lowest(real_));
    return b.reduce({folding()}, b.map(with_samples, term), {4}, false);
  }

  Import& in_;
  Value* x_;
  DType real_;
  Shape shape_;
  Value* boxes_;
  bool half_pixel_, averages_;
};

/// The samples of each window are laid out as a column, and the columns meet the weights.
Results deformable_conv(Import& in) {
  Builder& b = in.b;
  Value* x = in.float_input(0);
  Value* weights = in.input_of_rank(1, x->rank());
  const SlidingWindow window =
      read_window(in, in.guards.fix(spatial_sizes(channels_last(b, weights))));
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
  const Size k = in.divided(x->dim(1), groups, "channels") * taps;
  Value* sums =
      b.matmul(b.reshape(weights, {groups, in.divided(weights->dim(0), groups, "outputs"), k}),
               b.reshape(columns, {x->dim(0), groups, k, product(places)}));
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
      {"RoiAlign", 10, 3, 3, [](Import& in) -> Results { return RoiAlign(in).lower(); }},
  };
}

}  // namespace reprise
