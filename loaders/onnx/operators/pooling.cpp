// Pooling, as lookups over each window.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/window.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

class Pool {
 public:
  explicit Pool(Import& in)
      : b_(in.b),
        x_(channels_last(in.b, in.input(0))),
        window_(window_over(in, x_, in.attribute<Dims>("kernel_shape"))),
        rounds_up_(in.flag("ceil_mode") && auto_pad(in) == "NOTSET"),
        shape_(x_->shape) {
    for (int axis = 0; axis < window_.axes(); ++axis) {
      const int64_t stride = window_.strides[axis];
      const Size room = window_.room(axis, size(axis));
      Size count = floor_div(rounds_up_ ? room + (stride - 1) : room, stride) + 1;
      if (rounds_up_ && !in.guards.less((count - 1) * stride, size(axis) + window_.before(axis)))
        count = count - 1;  // it would start in the padding
      require(in.guards.less(0, count), Status::kBadRequest,
              "a window of {} does not fit in {} padded positions", window_.reach(axis).hint(),
              (room + window_.reach(axis)).hint());
      shape_[axis + 1] = count;
    }
  }

  /// The sum or maximum of `term(element)` over each window. A large one goes an axis at a time.
  Value* fold(Folding how, const std::function<Expr(const Expr&)>& term) {
    const int step = element_count(window_.taps) > kMostUnrolledTaps ? 1 : window_.axes();
    Value* source = x_;
    for (int first = 0; first < window_.axes(); first += step) {
      Shape shape = source->shape;
      for (int axis = first; axis < first + step; ++axis) shape[axis + 1] = shape_[axis + 1];
      const Dims taps(window_.taps.begin() + first, window_.taps.begin() + first + step);
      source = fold_taps(b_, how, shape, element_count(taps), [&](const Expr& tap) {
        const auto [at, inside] = locate(unflattened(tap, to_shape(taps)), first);
        const Expr element = first == 0 ? term(lookup(source, at)) : lookup(source, at);
        return how == Folding::kMax ? select(inside, element, lowest(element.dtype()))
                                    : where(inside, element);
      });
    }
    return source;
  }

  /// How many taps of each window lie in the input, or in it and its padding.
  Value* tap_counts(bool with_padding, DType dtype) const {
    Expr count = integer_literal(1);
    for (int axis = 0; axis < window_.axes(); ++axis) {
      const Expr taps = integer_literal(window_.taps[axis]);
      const Expr dilation = integer_literal(window_.dilations[axis]);
      const auto taps_below = [&](const Size& limit) {
        const Expr distance = size_expr(limit + window_.before(axis)) - start(axis);
        return minimum((maximum(distance, 0.0) + (dilation - 1.0)) / dilation, taps);
      };
      const bool cut_at_end = rounds_up_ || (!with_padding && window_.after(axis) != 0);
      const Size end = with_padding ? size(axis) + window_.after(axis) : size(axis);
      const Expr up_to_end = cut_at_end ? taps_below(end) : taps;
      count = count *
              (with_padding || window_.before(axis) == 0 ? up_to_end : up_to_end - taps_below(0));
    }
    return b_.map(shape_, cast(count, dtype));
  }

  /// Where in the whole input each window first holds its maximum.
  Value* find(Value* maxima, bool column_major) {
    const Shape sizes = spatial_sizes(x_);
    const Expr none = size_expr(product(sizes));
    const Expr wanted = lookup(maxima, positions(x_->rank()));
    Expr offset =
        fold_taps(b_, Folding::kMin, shape_, element_count(window_.taps), [&](const Expr& tap) {
          const auto [at, inside] = locate(unflattened(tap, to_shape(window_.taps)), 0);
          Expr flat = integer_literal(0);
          for (int axis = 0; axis < window_.axes(); ++axis)
            flat = flat * size_expr(size(axis)) + at[axis + 1];
          const Expr element = lookup(x_, at);
          const Expr is_nan = !equals(element, element);
          return select(inside & (equals(element, wanted) | is_nan), flat, none);
        });
    if (column_major) {
      const std::vector<Expr> at = unflattened(offset, sizes);
      offset = integer_literal(0);
      for (int axis = window_.axes(); axis-- > 0;)
        offset = offset * size_expr(size(axis)) + at[axis];
    }
    const Expr plane = position(0) * size_expr(x_->dim(-1)) + position(x_->rank() - 1);
    return b_.map(shape_, plane * none + offset);
  }

 private:
  const Size& size(int axis) const { return x_->dim(axis + 1); }
  /// Of this element's window, counted from the beginning of the padding.
  Expr start(int axis) const { return position(axis + 1) * integer_literal(window_.strides[axis]); }

  /// Where a tap reads, given its coordinates from the axis `first` on, and whether that is inside.
  std::pair<std::vector<Expr>, Expr> locate(const std::vector<Expr>& tap, int first) const {
    std::vector<Expr> at = positions(x_->rank());
    Expr inside = literal(1, DType::kBool);
    for (int axis = first; axis < first + std::ssize(tap); ++axis) {
      const Expr offset = tap[axis - first] * integer_literal(window_.dilations[axis]) -
                          size_expr(window_.before(axis));
      const Expr here = at[axis + 1] = offset + start(axis);  // so that taps are a ramp
      if (offset.as_literal().value_or(-1) < 0) inside = inside & (0.0 <= here);
      if (window_.after(axis) != 0 || rounds_up_) inside = inside & (here < size_expr(size(axis)));
    }
    return {at, inside};
  }

  Builder& b_;
  Value* x_;
  SlidingWindow window_;
  bool rounds_up_;
  Shape shape_;
};

Results max_pool(Import& in) {
  Pool pool(in);
  Value* maxima = pool.fold(Folding::kMax, std::identity());
  if (!in.wants_output(1)) return channels_first(in.b, maxima);
  return std::vector{channels_first(in.b, maxima),
                     channels_first(in.b, pool.find(maxima, in.flag("storage_order")))};
}

Results average_pool(Import& in) {
  const DType dtype = in.float_input(0)->dtype;
  Pool pool(in);
  const Expr sum = pool.fold(Folding::kSum, widened);
  const Expr count = pool.tap_counts(in.flag("count_include_pad"), sum.dtype());
  return channels_first(in.b, in.b.map(cast(sum / count, dtype)));
}

double norm_order(const Import& in) { return static_cast<double>(in.positive("p", 2)); }

Results lp_pool(Import& in) {
  const DType dtype = in.float_input(0)->dtype;
  const double p = norm_order(in);
  const Expr sum = Pool(in).fold(Folding::kSum,
                                 [&](const Expr& x) { return power(of(Fn::kAbs, widened(x)), p); });
  return channels_first(in.b, in.b.map(cast(power(sum, 1 / p), dtype)));
}

Results global_lp_pool(Import& in) {
  Value* x = in.float_input(0);
  const double p = norm_order(in);
  Value* terms = in.b.map(power(of(Fn::kAbs, widened(x)), p));
  return cast(power(in.b.reduce({Folding::kSum}, terms, axis_range(2, x->rank()), true), 1 / p),
              x->dtype);
}

}  // namespace

OperatorTable pooling_operators() {
  return {
      {"AveragePool", 1, 1, 1, average_pool},
      {"GlobalLpPool", 2, 1, 1, global_lp_pool},
      {"LpPool", 2, 1, 1, lp_pool},
      {"MaxPool", 1, 1, 1, max_pool},
  };
}

}  // namespace reprise
