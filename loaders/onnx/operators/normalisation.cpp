// Normalisations. Scale and bias are ordinary arithmetic, which the passes fuse into the norm.
#include "loaders/onnx/operator_table.h"
#include "ops/cpu.h"

namespace reprise {
namespace {

/// `vector` lined up with axis 1 of `x`.
Value* by_channel(Import& in, Value* vector, const Value* x) {
  expect(x->rank() >= 2, "the input has no channel axis");
  Shape shape(x->rank() - 1, 1);
  shape[0] = x->shape[1];
  return in.b.reshape(vector, shape);
}

Value* scaled_and_shifted(Import& in, Value* normalised, Value* scale, Value* bias, DType dtype) {
  Expr y = Expr(normalised) * cast(scale, normalised->dtype);
  if (bias != nullptr) y = y + cast(bias, normalised->dtype);
  return in.b.map(normalised->shape, cast(y, dtype));
}

Results layer_norm(Import& in) {
  Value* x = in.input(0);
  const int axis = checked_axis(in.integer("axis", -1), x->rank());
  const double epsilon = in.real("epsilon", 1e-5F);
  Value* y = scaled_and_shifted(in, in.b.norm(x, axis, true, epsilon), in.input(1),
                                in.optional_input(2), x->dtype);
  if (!in.wants_output(1) && !in.wants_output(2)) return y;
  std::vector<int> axes;
  for (int reduced = axis; reduced < x->rank(); ++reduced) axes.push_back(reduced);
  Value* wide = in.b.cast(x, DType::kFloat32);
  Value* mean = in.b.reduce({Folding::kMean}, wide, axes, true);
  const Expr deviation = Expr(wide) - mean;
  const Expr variance = in.b.reduce({Folding::kMean}, in.b.map(deviation * deviation), axes, true);
  return std::vector{y, mean, in.b.map(1.0 / call(Fn::kSqrt, {variance + epsilon}))};
}

Results rms_norm(Import& in) {
  Value* x = in.input(0);
  Value* normalised = in.b.norm(x, checked_axis(in.integer("axis", -1), x->rank()), false,
                                in.real("epsilon", 1e-5F));
  return scaled_and_shifted(in, normalised, in.input(1), nullptr, in[1].dtype());
}

Results batch_norm(Import& in) {
  require(!in.flag("training_mode") && in.flag("spatial", true) && !in.wants_output(1),
          Status::kUnsupported, "only inference with one statistic for each channel is supported");
  Value* x = in.input(0);
  const DType wide = arithmetic_dtype(x->dtype);
  const auto parameter = [&](size_t index) {
    return cast(by_channel(in, in.input(index), x), wide);
  };
  Value* scale =
      in.b.map(parameter(1) / call(Fn::kSqrt, {parameter(4) + in.real("epsilon", 1e-5F)}));
  Value* shift = in.b.map(parameter(2) - parameter(3) * scale);
  return cast(cast(x, wide) * scale + shift, x->dtype);
}

Results instance_norm(Import& in) {
  Value* x = in.input(0);
  Value* scale = by_channel(in, in.input(1), x);
  return scaled_and_shifted(in, in.b.norm(x, 2, true, in.real("epsilon", 1e-5F)), scale,
                            by_channel(in, in.input(2), x), x->dtype);
}

Results group_norm(Import& in) {
  Value* x = in.input(0);
  Value* scale = by_channel(in, in.input(1), x);
  const int64_t groups = in.integer("num_groups");
  expect(groups > 0 && in.guards.fix(x->shape[1]) % groups == 0,
         "{} channels do not make {} groups", x->shape[1].hint(), groups);
  Value* grouped = in.b.reshape(
      x, {x->shape[0], groups,
          floor_div(in.guards.simplified(product(std::span(x->shape).subspan(1))), groups)});
  Value* normalised =
      in.b.reshape(in.b.norm(grouped, 2, true, in.real("epsilon", 1e-5F)), x->shape);
  return scaled_and_shifted(in, normalised, scale, by_channel(in, in.input(2), x), x->dtype);
}

}  // namespace

OperatorTable normalisation_operators() {
  return {
      {"BatchNormalization", 6, 5, 5, batch_norm},
      {"GroupNormalization", 21, 3, 3, group_norm},
      {"InstanceNormalization", 6, 3, 3, instance_norm},
      {"LayerNormalization", 17, 2, 3, layer_norm},
      {"RMSNormalization", 23, 2, 2, rms_norm},
  };
}

}  // namespace reprise
