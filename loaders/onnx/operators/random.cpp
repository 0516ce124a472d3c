// Random numbers. Each is a hash of its position and of the node's key, which changes with every
// request. So they fuse like arithmetic, and are the same on every device.
#include <cmath>
#include <numbers>
#include <random>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// 64 bits for each element of a map over `shape`.
Expr random_bits(Import& in, const Shape& shape) {
  Expr flat = integer_literal(0);
  for (int axis = 0; axis < std::ssize(shape); ++axis)
    flat = flat * size_expr(shape[axis]) + position(axis);
  std::optional<double> seed;
  if (in.has("seed")) seed = in.real("seed");
  return call(Fn::kPhilox, {cast(flat, DType::kUInt64), in.random_key(seed)});
}

/// `count` of the bits, from the bit `first` up, as a number in [0, 1).
Expr fraction(const Expr& bits, int first, int count, DType dtype) {
  const Expr shifted = call(Fn::kShiftRight, {bits, integer_literal(first, DType::kUInt64)});
  const Expr mask = integer_literal((int64_t{1} << count) - 1, DType::kUInt64);
  return cast(shifted & mask, dtype) * std::ldexp(1.0, -count);
}

/// In [0, 1), with no more digits than `dtype` holds, so that none rounds up to 1. A 16-bit
/// float has the leading digits of the float32 that would be drawn.
Expr uniform(Import& in, const Shape& shape, DType dtype) {
  const int digits = dtype == DType::kFloat64    ? 53
                     : dtype == DType::kFloat16  ? 11
                     : dtype == DType::kBFloat16 ? 8
                                                 : 24;
  return fraction(random_bits(in, shape), std::max(24 - digits, 0), digits,
                  arithmetic_dtype(dtype));
}

Expr between_bounds(Import& in, const Shape& shape, DType dtype) {
  const double low = in.real("low", 0);
  return uniform(in, shape, dtype) * (in.real("high", 1) - low) + low;
}

/// By the Box-Muller transform.
Expr normal(Import& in, const Shape& shape, DType dtype) {
  const DType real = arithmetic_dtype(dtype);
  const Expr bits = random_bits(in, shape);
  const Expr positive = fraction(bits, 24, 40, real) + std::ldexp(1.0, -41);
  const Expr radius = of(Fn::kSqrt, of(Fn::kAbs, of(Fn::kLog, positive)) * 2.0);
  const Expr angle = (fraction(bits, 0, 24, real) - 0.5) * (2 * std::numbers::pi);
  return radius * of(Fn::kCos, angle) * in.real("scale", 1) + in.real("mean", 0);
}

template <Expr (*kDistribution)(Import&, const Shape&, DType)>
Results draw(Import& in) {
  const bool is_like = !in.inputs.empty();
  const Shape shape = is_like ? in.input(0)->shape : to_shape(in.attribute<Dims>("shape"));
  const DType dtype = in.dtype("dtype").value_or(is_like ? in[0].dtype() : DType::kFloat32);
  expect(is_float(dtype) && !is_storage_only(dtype), "{} cannot hold these numbers", dtype);
  return in.b.map(shape, cast(kDistribution(in, shape, dtype), dtype));
}

Results bernoulli(Import& in) {
  Value* odds = in.float_input(0);
  const Expr drawn = uniform(in, odds->shape, arithmetic_dtype(odds->dtype));
  return in.b.map(odds->shape,
                  cast(drawn < widened(odds), in.dtype("dtype").value_or(odds->dtype)));
}

/// With Gumbel noise added, each logit is the greatest with just its probability.
Results multinomial(Import& in) {
  in.float_input(0);
  Value* logits = in.b.unsqueeze(in.input_of_rank(0, 2), 1);
  const Shape shape{logits->dim(0), in.positive("sample_size", 1), logits->dim(2)};
  const Expr inside = fraction(random_bits(in, shape), 0, 52, DType::kFloat64) + 0x1p-53;
  Value* noisy =
      in.b.map(shape, cast(logits, DType::kFloat64) - of(Fn::kLog, -of(Fn::kLog, inside)));
  return cast(in.b.reduce({Folding::kArgMax}, noisy, {2}, false),
              in.dtype("dtype").value_or(DType::kInt32));
}

/// The numbers that the standard's reference draws for a seed: those of NumPy's RandomState.
Value* reference_uniform(Import& in, const Shape& shape) {
  const Dims dims = in.guards.fix(shape);
  const auto seed = static_cast<uint32_t>(in.integer("seed"));
  const auto make = [=] {
    Tensor numbers(DType::kFloat64, dims);
    std::mt19937 twister(seed);
    for (double& number : std::span(numbers.data_as<double>(), numbers.count())) {
      const uint64_t high = twister() >> 5;
      number = std::ldexp(static_cast<double>(high << 26 | twister() >> 6), -53);
    }
    return numbers;
  };
  const std::string recipe = text("uniform from the seed {}", seed);
  return in.b.add(Weight{in.b.graph.constants.of_recipe(recipe, DType::kFloat64, dims, make)},
                  {})[0];
}

Results dropout(Import& in) {
  Value* x = in.input(0);
  const DType mask_dtype = in.node.opset >= 10 ? DType::kBool : x->dtype;
  const bool trains =
      in.node.opset < 7 ? !in.flag("is_test") : in.has_input(2) && in.number(2) != 0;
  if (!trains) return std::vector{x, in.b.fill(x->shape, literal(1, mask_dtype))};

  const DType real = arithmetic_dtype(in.float_input(0)->dtype);
  const Expr ratio = in.has_input(1) ? in.scalar(1) : literal(in.real("ratio", 0.5), real);
  const Expr drawn = in.has("seed") ? reference_uniform(in, x->shape) : uniform(in, x->shape, real);
  Value* kept = in.b.map(x->shape, cast(ratio, drawn.dtype()) <= drawn);
  Value* y = in.b.map(cast(where(kept, cast(x, real) / (1.0 - cast(ratio, real))), x->dtype));
  return std::vector{y, in.b.cast(kept, mask_dtype)};
}

}  // namespace

OperatorTable random_operators() {
  return {
      {"Bernoulli", 15, 1, 1, bernoulli},
      {"Dropout", 1, 1, 3, dropout},
      {"Multinomial", 7, 1, 1, multinomial},
      {"RandomNormal", 1, 0, 0, draw<normal>},
      {"RandomNormalLike", 1, 1, 1, draw<normal>},
      {"RandomUniform", 1, 0, 0, draw<between_bounds>},
      {"RandomUniformLike", 1, 1, 1, draw<between_bounds>},
  };
}

}  // namespace reprise
