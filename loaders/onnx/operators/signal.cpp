// Windows and Fourier transforms. All of it is computed in float64.
#include <cmath>
#include <numbers>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

constexpr DType kReal = DType::kFloat64;
constexpr double kTurn = 2 * std::numbers::pi;

void check_output_type(const NodeReader& in) { in.dtype("output_datatype"); }

Value* as_output(Import& in, const Shape& shape, const Expr& element) {
  return in.b.map(shape, cast(element, in.dtype("output_datatype").value_or(DType::kFloat32)));
}

/// a0 - a1 cos x + a2 cos 2x over one turn.
Results cosine_window(Import& in, double a0, double a1, double a2) {
  const Size size = in.size(0);
  const Expr period = cast(size_expr(in.flag("periodic", true) ? size : size - 1), kReal);
  const Expr x = cast(position(0), kReal) * kTurn / period;
  return as_output(in, {size}, a0 - a1 * of(Fn::kCos, x) + a2 * of(Fn::kCos, x * 2.0));
}

Results mel_weight_matrix(Import& in) {
  const Size bands = in.size(0);
  const Size length = in.size(1);
  const auto real = [&](size_t index) { return cast(in.scalar(index), kReal); };
  // The mel scale's constant factor cancels out.
  const Expr low = of(Fn::kLog1p, real(3) / 700.0);
  const Expr step = (of(Fn::kLog1p, real(4) / 700.0) - low) / cast(size_expr(bands + 2), kReal);
  const auto corner = [&](double offset) {
    const Expr hertz = 700.0 * of(Fn::kExpm1, (cast(position(1), kReal) + offset) * step + low);
    return of(Fn::kFloor, cast(size_expr(length + 1), kReal) * hertz / real(2));
  };
  const Expr bin = cast(position(0), kReal);
  const Expr peak = corner(1);
  const Expr foot = select(bin < peak, corner(0), corner(2));
  const Expr slope = where(!equals(peak, foot), maximum((bin - foot) / (peak - foot), 0.0));
  return as_output(in, {floor_div(length, 2) + 1, bands},
                   select(equals(bin, peak), literal(1, kReal), slope));
}

/// Transforms [..., length, 1 or 2] as GEMMs with the transform's matrix. A long one is split by
/// its factors first, as Cooley and Tukey did.
class Fourier {
 public:
  Fourier(Builder& b, bool inverse) : b_(b), sign_(inverse ? 1 : -1) {}

  /// Gives the first `bins` frequencies, unscaled.
  Value* transform(Value* x, int64_t length, int64_t bins) const {
    constexpr int64_t kLongestWhole = 512;
    constexpr int64_t kLargestPrime = 2048;
    auto inner = length <= kLongestWhole ? 1 : static_cast<int64_t>(std::sqrt(length));
    while (length % inner != 0) --inner;
    require(inner > 1 || length <= kLargestPrime, Status::kUnsupported,
            "a length with the prime factor {} is not supported; factors may reach {}", length,
            kLargestPrime);
    Shape shape = x->shape;
    const int axis = x->rank() - 2;
    Value* rows = b_.reshape(x, {product(std::span(shape).first(axis)), length, x->dim(-1)});
    shape[axis] = bins;
    shape.back() = 2;
    return b_.reshape(inner == 1 ? whole(rows, length, bins)
                                 : b_.slice(split(rows, length / inner, inner), 1, 0, bins),
                      shape);
  }

 private:
  /// What part `from` of a number gives to part `to` when it is turned by `steps` / `length`.
  Expr rotation(const Expr& steps, int64_t length, const Expr& from, const Expr& to) const {
    const Expr angle = cast(steps % integer_literal(length), kReal) *
                       (sign_ * kTurn / static_cast<double>(length));
    return select(equals(from, to), of(Fn::kCos, angle),
                  of(Fn::kSin, angle) * cast(to - from, kReal));
  }

  Value* whole(Value* x, int64_t length, int64_t bins) const {
    const Size k = x->dim(2) * length;
    Value* matrix = b_.map({bins, 2, length, x->dim(2)},
                           rotation(position(0) * position(2), length, position(3), position(1)));
    return b_.matmul(b_.reshape(x, {x->dim(0), k}),
                     b_.transpose(b_.reshape(matrix, {2 * bins, k}), {1, 0}));
  }

  Value* split(Value* x, int64_t outer, int64_t inner) const {
    const Size rows = x->dim(0);
    Value* columns = b_.transpose(b_.reshape(x, {rows, outer, inner, x->dim(2)}), {0, 2, 1, 3});
    Value* first = transform(columns, outer, outer);
    const auto twiddled = [&](int64_t part) {
      const Expr from = integer_literal(part);
      return lookup(first, {position(0), position(2), position(1), from}) *
             rotation(position(1) * position(2), outer * inner, from, position(3));
    };
    Value* second =
        transform(b_.map({rows, outer, inner, 2}, twiddled(0) + twiddled(1)), inner, inner);
    return b_.reshape(b_.transpose(second, {0, 2, 1, 3}), {rows, outer * inner, 2});
  }

  Builder& b_;
  double sign_;
};

/// The spectrum of `signal`, as `dtype`. If the signal is real, then so are the first and the
/// middle bin. They are made exactly so, since the sign of any noise would turn an angle of π into
/// -π.
Value* spectrum(Builder& b, Value* signal, int64_t length, int64_t bins, DType dtype) {
  Value* y = Fourier(b, false).transform(signal, length, bins);
  if (signal->dim(-1) == 2) return b.cast(y, dtype);
  const Expr bin = position(y->rank() - 2);
  const Expr is_real = equals(bin, 0.0) | equals(bin * 2.0, integer_literal(length));
  return b.map(y->shape, cast(where(equals(position(y->rank() - 1), 0.0) | !is_real, y), dtype));
}

/// The first input, whose last axis holds a real number or a complex one.
Value* signal(Import& in) {
  Value* x = in.float_input(0);
  expect(x->rank() >= 2 && (in.guards.equal(x->dim(-1), 1) || in.guards.equal(x->dim(-1), 2)),
         "the signal's last axis must have size 1 or 2, but its shape is {}", hints(x->shape));
  Shape shape = x->shape;
  shape.back() = shape.back().hint();
  return in.b.cast(in.b.reshape(x, shape), kReal);
}

int64_t checked_length(Import& in, const Size& length) {
  require(in.guards.fix(length) > 0, Status::kBadRequest,
          "a transform's length must be positive, not {}", length.hint());
  return length.hint();
}

Results dft(Import& in) {
  Builder& b = in.b;
  Value* x = signal(in);
  const int last = x->rank() - 1;
  const int axis = in.has_input(2) ? checked_axis(in.guards.fix(in.size(2)), x->rank())
                                   : in.axis(x->rank(), in.node.opset >= 20 ? -2 : 1);
  expect(axis != last, "the last axis holds the parts of a number, and cannot be transformed");
  x = b.move_axis(x, axis, last - 1);
  const bool inverse = in.flag("inverse");
  const bool from_half = inverse && in.flag("onesided");
  const bool to_half = !inverse && in.flag("onesided");
  expect(x->dim(-1) != (from_half ? 1
                        : to_half ? 2
                                  : 0),
         "a one-sided transform goes from real to complex, and its inverse back");
  const Size given = x->dim(-2);
  const int64_t length = checked_length(in, in.has_input(1) ? in.size(1)
                                            : from_half     ? given * 2 - 2
                                                            : given);
  const int64_t half = length / 2 + 1;

  Shape shape = x->shape;
  shape[last - 1] = length;
  const Expr index = position(last - 1);
  Expr element = where(index < size_expr(given), lookup(x, positions(x->rank())));
  if (from_half) {
    // Each frequency but 0 and the highest stands for its mirror image too.
    const Expr is_single = equals(index * 2.0 % integer_literal(length), 0.0);
    element = where(index < integer_literal(half), select(is_single, element, element * 2.0));
  }
  const bool fits = !from_half && in.guards.equal(given, length);
  x = fits ? b.reshape(x, shape) : b.map(shape, element);
  if (!inverse)
    return b.move_axis(spectrum(b, x, length, to_half ? half : length, in[0].dtype()), last - 1,
                       axis);
  Value* y = Fourier(b, true).transform(x, length, length);
  if (from_half) y = b.slice(y, last, 0, 1);
  const double scale = 1 / static_cast<double>(length);
  return b.move_axis(b.map(cast(Expr(y) * scale, in[0].dtype())), last - 1, axis);
}

Results stft(Import& in) {
  // ONNX Runtime takes a real signal without its last axis, and exporters rely on that.
  if (in.input(0)->rank() == 2) in.inputs[0] = in.b.unsqueeze(in.input(0), 2);
  in.input_of_rank(0, 3);
  Value* x = signal(in);
  expect(in.has_input(2) || in.has_input(3), "a window or a frame length must be given");
  const int64_t length =
      checked_length(in, in.has_input(3) ? in.size(3) : in.input_of_rank(2, 1)->dim(0));
  const int64_t step = in.guards.fix(in.size(1));
  require(step > 0, Status::kBadRequest, "the step must be positive, not {}", step);
  require(!in.guards.less(x->dim(1), length), Status::kBadRequest,
          "a frame of {} does not fit in a signal of {}", length, x->dim(1).hint());
  Expr element =
      lookup(x, {position(0), position(1) * integer_literal(step) + position(2), position(3)});
  if (in.has_input(2))
    element = element * cast(in.b.unsqueeze(in.input_of_shape(2, {length}), 1), kReal);
  Value* frames =
      in.b.map({x->dim(0), floor_div(x->dim(1) - length, step) + 1, length, x->dim(2)}, element);
  const int64_t bins = in.flag("onesided", true) ? length / 2 + 1 : length;
  return spectrum(in.b, frames, length, bins, in[0].dtype());
}

}  // namespace

OperatorTable signal_operators() {
  return {
      {"BlackmanWindow", 17, 1, 1, [](Import& in) { return cosine_window(in, 0.42, 0.5, 0.08); },
       check_output_type},
      {"DFT", 17, 1, 3, dft},
      {"HammingWindow", 17, 1, 1,
       [](Import& in) { return cosine_window(in, 25.0 / 46, 21.0 / 46, 0); }, check_output_type},
      {"HannWindow", 17, 1, 1, [](Import& in) { return cosine_window(in, 0.5, 0.5, 0); },
       check_output_type},
      {"MelWeightMatrix", 17, 5, 5, mel_weight_matrix, check_output_type},
      {"STFT", 17, 2, 4, stft},
  };
}

}  // namespace reprise
