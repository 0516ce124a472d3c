// Convolution and pooling. Both work channels last, between two transposes that cancel their
// neighbours'.
#include <algorithm>

#include "loaders/onnx/operator_table.h"
#include "ops/cpu.h"

namespace reprise {
namespace {

struct Geometry {
  Dims window, strides, dilations;
  Shape pads;  // all the beginnings, then all the ends

  int axes() const { return static_cast<int>(window.size()); }
  Size reach(int axis) const { return Size(window[axis] - 1) * dilations[axis] + 1; }
};

Value* channels_last(Import& in, Value* x) {
  expect(x->rank() >= 3, "a tensor of rank {} has no spatial axis", x->rank());
  return in.b.move_axis(x, 1, x->rank() - 1);
}

Value* channels_first(Import& in, Value* x) { return in.b.move_axis(x, x->rank() - 1, 1); }

/// `x` is channels last.
Geometry geometry_of(Import& in, const Value* x, const Dims& window) {
  const size_t axes = x->rank() - 2;
  const auto list = [&](std::string_view name, const Dims& fallback, size_t count, int64_t least) {
    auto values = in.attribute<Dims>(name, fallback);
    expect(values.size() == count && std::ranges::min(values) >= least,
           "'{}' must be {} values of at least {}, not {}", name, count, least, values);
    return values;
  };
  Geometry geometry{list("kernel_shape", window, axes, 1), list("strides", Dims(axes, 1), axes, 1),
                    list("dilations", Dims(axes, 1), axes, 1),
                    to_shape(list("pads", Dims(2 * axes, 0), 2 * axes, 0))};
  expect(geometry.window == window, "'kernel_shape' is {}, but the weights have {}",
         geometry.window, window);
  const std::string automatic =
      in.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  for (int axis = 0; axis < geometry.axes() && automatic != "NOTSET"; ++axis) {
    const Size& size = x->shape[axis + 1];
    const int64_t stride = geometry.strides[axis];
    const Size total =
        automatic == "VALID"
            ? 0
            : in.guards.max(floor_div(size - 1, stride) * stride + geometry.reach(axis) - size, 0);
    geometry.pads[axis] = floor_div(automatic == "SAME_LOWER" ? total + 1 : total, 2);
    geometry.pads[axes + axis] = total - geometry.pads[axis];
  }
  return geometry;
}

Results conv(Import& in) {
  Value* x = channels_last(in, in.input(0));
  Value* weights = channels_last(in, in.input(1));
  expect(x->rank() == weights->rank(), "the input has rank {}, but the weights {}", x->rank(),
         weights->rank());
  const Geometry g = geometry_of(
      in, x, in.guards.fix(Shape(weights->shape.begin() + 1, weights->shape.end() - 1)));
  return channels_first(in, in.b.conv(x, weights, in.optional_input(2), g.strides, g.dilations,
                                      g.pads, in.integer("group", 1)));
}

/// A pooling window as lookups: unrolled into one map while it is small, else along an extra axis
/// that is then reduced.
class Pool {
 public:
  explicit Pool(Import& in)
      : in_(in),
        x_(channels_last(in, in.input(0))),
        geometry_(geometry_of(in, x_, in.attribute<Dims>("kernel_shape"))),
        shape_(x_->shape) {
    const bool rounds_up =
        in.flag("ceil_mode") && in.attribute<std::string>("auto_pad", "NOTSET") == "NOTSET";
    for (int axis = 0; axis < geometry_.axes(); ++axis) {
      const int64_t stride = geometry_.strides[axis];
      const Size up_to_end = x_->shape[axis + 1] + geometry_.pads[axis];
      const Size room = up_to_end + geometry_.pads[geometry_.axes() + axis] - geometry_.reach(axis);
      Size& count = shape_[axis + 1] =
          floor_div(rounds_up ? room + (stride - 1) : room, stride) + 1;
      if (rounds_up && !in.guards.less((count - 1) * stride, up_to_end))
        count = count - 1;  // it would start in the padding
    }
  }

  /// Folds `term(element, inside the input, inside its padding)` over each window.
  template <class Term>
  Value* fold(Folding how, const Term& term) {
    constexpr int64_t kMostUnrolled = 25;
    const int64_t taps = element_count(geometry_.window);
    if (taps > kMostUnrolled) {
      Shape shape = shape_;
      shape.emplace_back(taps);
      return in_.b.reduce({how}, in_.b.map(shape, at_tap(position(x_->rank()), term)), {x_->rank()},
                          false);
    }
    Expr result = at_tap(integer_literal(0), term);
    for (int64_t tap = 1; tap < taps; ++tap)
      result = call(how == Folding::kMax ? Fn::kMax : Fn::kAdd,
                    {result, at_tap(integer_literal(tap), term)});
    return in_.b.map(shape_, result);
  }

 private:
  template <class Term>
  Expr at_tap(Expr tap, const Term& term) const {
    std::vector<Expr> at = positions(x_->rank());
    Expr inside = literal(1, DType::kBool);
    Expr padded = inside;
    for (int axis = geometry_.axes(); axis-- > 0;
         tap = tap / integer_literal(geometry_.window[axis])) {
      const Size& size = x_->shape[axis + 1];
      const Size& before = geometry_.pads[axis];
      const Size& after = geometry_.pads[geometry_.axes() + axis];
      const Expr offset = tap % integer_literal(geometry_.window[axis]) *
                              integer_literal(geometry_.dilations[axis]) -
                          size_expr(before);
      const Expr here = at[axis + 1] =
          at[axis + 1] * integer_literal(geometry_.strides[axis]) + offset;
      if (offset.as_literal().value_or(-1) < 0) inside = inside & (0.0 <= here);
      if (after != 0 || in_.flag("ceil_mode")) inside = inside & (here < size_expr(size));
      if (in_.flag("ceil_mode")) padded = padded & (here < size_expr(size + after));
    }
    return term(lookup(x_, at), inside, padded);
  }

  Import& in_;
  Value* x_;
  Geometry geometry_;
  Shape shape_;
};

Results max_pool(Import& in) {
  return channels_first(
      in, Pool(in).fold(Folding::kMax, [](const Expr& x, const Expr& inside, const Expr&) {
        return select(inside, x, lowest(x.dtype()));
      }));
}

Results average_pool(Import& in) {
  const DType dtype = in[0].dtype();
  const DType wide = arithmetic_dtype(dtype);
  const bool counts_padding = in.flag("count_include_pad");
  Pool pool(in);
  const Expr sum = pool.fold(Folding::kSum, [&](const Expr& x, const Expr& inside, const Expr&) {
    return select(inside, cast(x, wide), literal(0, wide));
  });
  const Expr count =
      pool.fold(Folding::kSum, [&](const Expr&, const Expr& inside, const Expr& padded) {
        return cast(counts_padding ? padded : inside, wide);
      });
  return channels_first(in, in.b.map(cast(sum / count, dtype)));
}

}  // namespace

OperatorTable window_operators() {
  return {
      {"AveragePool", 1, 1, 1, average_pool},
      {"Conv", 1, 2, 3, conv},
      {"MaxPool", 1, 1, 1, max_pool},
  };
}

}  // namespace reprise
