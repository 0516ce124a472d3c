// Resize and Upsample. Coordinates are float64; interpolation goes an axis at a time.
#include <algorithm>
#include <cmath>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

constexpr DType kReal = DType::kFloat64;

Expr real_size(const Size& size) { return cast(size_expr(size), kReal); }

/// How one axis changes.
struct Stretch {
  int axis;
  Size from, to;
  std::optional<double> scale;  // to / from where none is given
  int place;                    // among the node's axes

  /// The new length before it is rounded.
  Expr exact_length() const { return scale ? real_size(from) * *scale : real_size(to); }
};

Size scaled_size(Guards& guards, const Size& size, double scale) {
  constexpr int64_t kDenominator = 64;  // halves, quarters and so on keep the size symbolic
  constexpr double kLargest = 1 << 24;
  require(scale > 0 && scale <= kLargest, Status::kBadRequest, "the scale {} is out of range",
          scale);
  const double numerator = scale * kDenominator;
  if (numerator == std::floor(numerator))
    return floor_div(size * static_cast<int64_t>(numerator), kDenominator);
  // In float32, so that ten times 0.7 is 7.
  return convert<int64_t>(static_cast<float>(guards.fix(size)) * static_cast<float>(scale));
}

class Resize {
 public:
  explicit Resize(Import& in)
      : in_(in),
        b_(in.b),
        is_early_(in.node.opset < 11),
        mode_(in.node.opset >= 7 ? in.choice("mode", {"nearest", "linear", "cubic"})
              : in.choice("mode", {"nearest", "bilinear"}) == "nearest" ? "nearest"
                                                                        : "linear"),
        transform_(is_early_ ? "asymmetric"
                             : in.choice("coordinate_transformation_mode",
                                         {"half_pixel", "half_pixel_symmetric",
                                          "pytorch_half_pixel", "align_corners", "asymmetric",
                                          "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        axes_(in.axes(in.input(0)->rank())) {}

  Value* lower() {
    Value* x = in_.input(0);
    const int last = x->rank() - 1;
    std::vector<Stretch> stretches = read_stretches(x);
    std::erase_if(stretches, [&](const Stretch& s) {
      return !crops() && s.scale.value_or(1) == 1 && in_.guards.equal(s.from, s.to);
    });
    if (stretches.empty()) return x;
    // The layout of the convolutions that usually lie on both sides.
    const bool moves_channels = last >= 3 && std::ranges::count(stretches, 1, &Stretch::axis) == 0;
    if (moves_channels) x = b_.move_axis(x, 1, last);
    for (Stretch& s : stretches) {
      require(s.from != 0 || s.to == 0, Status::kBadRequest, "an empty axis cannot be enlarged");
      if (moves_channels && s.axis > 1) --s.axis;
    }
    Value* y = mode_ == "nearest" ? nearest(x, stretches) : interpolated(x, stretches);
    if (crops()) y = extrapolated(y, stretches);
    return moves_channels ? b_.move_axis(y, last, 1) : y;
  }

 private:
  bool crops() const { return transform_ == "tf_crop_and_resize"; }
  bool is_given(size_t index) const {
    return in_.has_input(index) && product(in_.input(index)->shape) != 0;
  }

  std::vector<double> read_scales() const {
    if (in_.node.opset < 7) return {1, 1, in_.real("height_scale"), in_.real("width_scale")};
    if (in_.node.opset < 9) return in_.attribute<std::vector<double>>("scales");
    const Tensor given = in_.evaluator.tensor(in_.float_input(is_early_ ? 1 : 2));
    std::vector<double> scales(given.count());
    for (int64_t i = 0; i < given.count(); ++i) scales[i] = given.double_at(i);
    return scales;
  }

  std::vector<Stretch> read_stretches(const Value* x) const {
    expect(!is_early_ || (!is_given(2) && !is_given(3)), "before opset 11, there are two inputs");
    expect(is_early_ || is_given(2) != is_given(3),
           "exactly one of scales and sizes must be given");
    const Shape sizes = is_given(3) ? in_.sizes(3) : Shape{};
    const std::vector<double> scales = is_given(3) ? std::vector<double>{} : read_scales();
    expect(sizes.size() + scales.size() == axes_.size(), "there are {} scales or sizes for {} axes",
           sizes.size() + scales.size(), axes_.size());
    std::vector<Stretch> stretches;
    for (int i = 0; i < std::ssize(axes_); ++i) {
      const Size& from = x->dim(axes_[i]);
      stretches.push_back(
          sizes.empty()
              ? Stretch{axes_[i], from, scaled_size(in_.guards, from, scales[i]), scales[i], i}
              : Stretch{axes_[i], from, sizes[i], {}, i});
    }
    if (!sizes.empty()) apply_aspect_policy(stretches);
    return stretches;
  }

  double fixed_scale(const Stretch& s) const {
    if (s.scale) return *s.scale;
    return static_cast<double>(in_.guards.fix(s.to)) /
           static_cast<double>(std::max<int64_t>(in_.guards.fix(s.from), 1));
  }

  void apply_aspect_policy(std::vector<Stretch>& stretches) const {
    const std::string policy =
        in_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch") return;
    double scale = fixed_scale(stretches[0]);
    for (const Stretch& s : stretches)
      scale = policy == "not_larger" ? std::min(scale, fixed_scale(s))
                                     : std::max(scale, fixed_scale(s));
    for (Stretch& s : stretches) {
      s.scale = scale;
      s.to = convert<int64_t>(std::round(scale * static_cast<double>(s.from.hint())));
    }
  }

  /// The coordinate in the input that the output's position `at` stands for.
  Expr source(const Stretch& s, const Expr& at) const {
    const Expr x = cast(at, kReal);
    const Expr from = real_size(s.from);
    const Expr length = s.exact_length();
    const auto unscaled = [&](const Expr& offset) {
      if (!s.scale) return offset * from / length;
      // A float32 scale such as 1/3 is inexact, and must not move a coordinate over a boundary.
      const Expr quotient = offset / *s.scale;
      return mode_ == "nearest" ? cast(cast(quotient, DType::kFloat32), kReal) : quotient;
    };
    const Expr is_long = 1.0 < real_size(s.to);
    if (transform_ == "asymmetric") return unscaled(x);
    if (transform_ == "tf_half_pixel_for_nn") return unscaled(x + 0.5);
    if (transform_ == "align_corners") return where(is_long, x * (from - 1.0) / (length - 1.0));
    if (crops()) {
      const auto count = std::ssize(axes_);
      Value* roi = in_.input_of_shape(1, {2 * count});
      const Expr start = cast(lookup(roi, {integer_literal(s.place)}), kReal);
      const Expr span = cast(lookup(roi, {integer_literal(count + s.place)}), kReal) - start;
      return start * (from - 1.0) +
             select(is_long, x * span * (from - 1.0) / (length - 1.0), span * (from - 1.0) * 0.5);
    }
    // From the middle, with one quotient: the standard's two would round apart and break ties.
    if (transform_ == "half_pixel_symmetric")
      return (from - 1.0) * 0.5 + unscaled(x + 0.5 - real_size(s.to) * 0.5);
    const Expr centred = unscaled(x + 0.5) - 0.5;
    return transform_ == "pytorch_half_pixel" ? where(is_long, centred) : centred;
  }

  Expr nearest_index(const Stretch& s) const {
    const std::string rounding =
        is_early_ ? (s.scale < 1 ? "ceil" : "floor")
                  : in_.choice("nearest_mode",
                               {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    if (transform_ == "asymmetric" && rounding == "floor" && s.scale &&
        *s.scale == std::floor(*s.scale))
      return position(s.axis) / *s.scale;
    const Expr x = source(s, position(s.axis));
    const Expr whole = rounding == "floor"               ? of(Fn::kFloor, x)
                       : rounding == "ceil"              ? of(Fn::kCeil, x)
                       : rounding == "round_prefer_ceil" ? of(Fn::kFloor, x + 0.5)
                                                         : of(Fn::kCeil, x - 0.5);
    return folded_inside(cast(whole, DType::kInt64), s.from, Border::kEdge);
  }

  Value* nearest(Value* x, const std::vector<Stretch>& stretches) const {
    Shape shape = x->shape;
    std::vector<Expr> at = positions(x->rank());
    for (const Stretch& s : stretches) {
      shape[s.axis] = s.to;
      at[s.axis] = nearest_index(s);
    }
    return b_.map(shape, lookup(x, at));
  }

  Value* interpolated(Value* x, const std::vector<Stretch>& stretches) const {
    const DType dtype = x->dtype;
    expect(dtype != DType::kBool, "booleans cannot be interpolated");
    const DType wide = is_float(dtype) ? arithmetic_dtype(dtype) : kReal;
    for (const Stretch& s : stretches) x = interpolated_along(x, s, wide);
    return b_.map(saturated(x, dtype));
  }

  Value* interpolated_along(Value* x, const Stretch& s, DType dtype) const {
    Shape shape = x->shape;
    shape[s.axis] = s.to;
    if (!in_.guards.less(0, s.to)) return b_.fill(shape, literal(0, dtype));
    const bool excludes = in_.flag("exclude_outside");
    // Antialiasing widens the filter by the factor that the axis shrinks by.
    const double squeeze = in_.flag("antialias") ? std::min(fixed_scale(s), 1.0) : 1;
    const auto radius = convert<int64_t>(std::ceil((mode_ == "cubic" ? 2 : 1) / squeeze));
    const Expr centre = source(s, position(0));
    const Expr first = cast(of(Fn::kFloor, centre), DType::kInt64) - integer_literal(radius - 1);
    const Expr neighbour = first + position(1);
    const Expr distance = of(Fn::kAbs, cast(neighbour, kReal) - centre) * squeeze;
    Expr weight = mode_ == "cubic" ? cubic_weight(distance, in_.real("cubic_coeff_a", -0.75))
                                   : maximum(1.0 - distance, 0.0);
    if (excludes) weight = where(is_within(neighbour, s.from), weight);
    const Shape table{s.to, 2 * radius};
    Value* weights = b_.map(table, weight);
    if (excludes || squeeze < 1) {
      const Expr total = b_.reduce({Folding::kSum}, weights, {1}, true);
      weights = b_.map(where(!equals(total, 0.0), Expr(weights) / total));
    }
    weights = b_.cast(weights, dtype);
    Value* indices = b_.map(table, folded_inside(neighbour, s.from, Border::kEdge));
    return fold_taps(b_, Folding::kSum, shape, 2 * radius, [&](const Expr& tap) {
      std::vector<Expr> at = positions(x->rank());
      at[s.axis] = lookup(indices, {position(s.axis), tap});
      return cast(lookup(x, at), dtype) * lookup(weights, {position(s.axis), tap});
    });
  }

  Value* extrapolated(Value* y, const std::vector<Stretch>& stretches) const {
    Expr inside = literal(1, DType::kBool);
    for (const Stretch& s : stretches) {
      const Expr x = source(s, position(s.axis));
      inside = inside & (0.0 <= x) & (x <= real_size(s.from - 1));
    }
    return b_.map(y->shape,
                  select(inside, y, literal(in_.real("extrapolation_value", 0), y->dtype)));
  }

  Import& in_;
  Builder& b_;
  bool is_early_;  // Upsample, or Resize in opset 10
  std::string mode_, transform_;
  std::vector<int> axes_;
};

Results resize(Import& in) { return Resize(in).lower(); }

void check_upsample(const NodeReader& in) {
  expect(in.node.opset <= 10, "Resize takes the operator's place from opset 10 on");
}

}  // namespace

OperatorTable resize_operators() {
  return {
      {"Resize", 10, 2, 4, resize},
      {"Upsample", 1, 1, 2, resize, check_upsample},
  };
}

}  // namespace reprise
