// Normalisations. Scale and bias are ordinary arithmetic, which the passes fuse into the norm.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/norms.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// The input `index`, which has one value for each channel, lined up with axis 1 of the first.
Value* by_channel(Import& in, size_t index) {
  const Value* x = in.input(0);
  expect(x->rank() >= 2, "the input has no channel axis");
  return along_axis(in.b, in.input_of_shape(index, {x->dim(1)}), 1, x->rank());
}

Results layer_norm(Import& in) {
  Value* x = in.float_input(0);
  const int axis = in.axis(x->rank(), -1);
  const double epsilon = in.real("epsilon", 1e-5F);
  Value* y = scaled_and_shifted(in.b, in.b.norm(x, axis, true, epsilon), in.input(1),
                                in.optional_input(2), x->dtype);
  if (!in.wants_output(1) && !in.wants_output(2)) return y;
  const auto [mean, variance] = moments(in.b, x, axis_range(axis, x->rank()));
  const DType stash = in.dtype("stash_type").value_or(DType::kFloat32);
  return std::vector{y, in.b.cast(mean, stash),
                     in.b.map(cast(1.0 / of(Fn::kSqrt, Expr(variance) + epsilon), stash))};
}

Results rms_norm(Import& in) {
  Value* x = in.float_input(0);
  Value* normalised = in.b.norm(x, in.axis(x->rank(), -1), false, in.real("epsilon", 1e-5F));
  return scaled_and_shifted(in.b, normalised, in.input(1), nullptr, in[1].dtype());
}

void check_batch_norm(const NodeReader& in) {
  in.refuse_output(3, "saved_mean");
  in.refuse_output(4, "saved_var");
}

Results batch_norm(Import& in) {
  const Shape shape = in.input(0)->shape;
  if (shape.size() == 1) in.inputs[0] = in.b.unsqueeze(in.input(0), 1);  // it is one channel
  Value* x = in.float_input(0);
  const DType wide = arithmetic_dtype(x->dtype);
  const auto parameter = [&](size_t index) {
    // Before opset 9, each position could have statistics of its own.
    if (!in.flag("spatial", true) && x->rank() > 2 && in.input(index)->rank() > 1)
      return cast(in.input_of_shape(index, {x->shape.begin() + 1, x->shape.end()}), wide);
    return cast(by_channel(in, index), wide);
  };
  Expr mean = parameter(3);
  Expr variance = parameter(4);
  std::vector<Value*> outputs(1);
  if (in.flag("training_mode")) {
    std::vector<int> axes = axis_range(0, x->rank());
    std::erase(axes, 1);
    const Moments batch = moments(in.b, x, axes);
    const double momentum = in.real("momentum", 0.9F);
    const auto running = [&](const Expr& old, const Expr& seen) {
      Value* mixed = in.b.map(cast(old * momentum + seen * (1 - momentum), in[3].dtype()));
      return in.b.reshape(mixed, {x->dim(1)});
    };
    outputs = {nullptr, running(mean, batch.mean), running(variance, batch.variance)};
    mean = batch.mean;
    variance = batch.variance;
  }
  Value* scale = in.b.map(parameter(1) / of(Fn::kSqrt, variance + in.real("epsilon", 1e-5F)));
  // To scale a large mean first would cancel, unless the arithmetic has bits to spare.
  const Expr y = x->dtype == wide ? (x - mean) * scale + parameter(2)
                                  : cast(x, wide) * scale + in.b.map(parameter(2) - mean * scale);
  outputs[0] = in.b.map(cast(y, x->dtype));
  if (shape.size() == 1) outputs[0] = in.b.reshape(outputs[0], shape);
  return outputs;
}

Results instance_norm(Import& in) {
  Value* x = in.float_input(0);
  Value* scale = by_channel(in, 1);
  return scaled_and_shifted(in.b, in.b.norm(x, 2, true, in.real("epsilon", 1e-5F)), scale,
                            by_channel(in, 2), x->dtype);
}

Results group_norm(Import& in) {
  Value* x = in.float_input(0);
  expect(x->rank() >= 2, "the input has no channel axis");
  const int64_t groups = in.positive("num_groups");
  const Size group_size = in.divided(in.guards.fix(x->dim(1)), groups, "channels");
  Value* grouped =
      in.b.reshape(x, {x->dim(0), groups, group_size * product(std::span(x->shape).subspan(2))});
  Value* normalised = in.b.norm(grouped, 2, true, in.real("epsilon", 1e-5F));
  if (in.node.opset >= 21) {
    return scaled_and_shifted(in.b, in.b.reshape(normalised, x->shape), by_channel(in, 1),
                              by_channel(in, 2), x->dtype);
  }
  const auto by_group = [&](size_t index) {
    return in.b.unsqueeze(in.input_of_shape(index, {groups}), 1);
  };
  return in.b.reshape(scaled_and_shifted(in.b, normalised, by_group(1), by_group(2), x->dtype),
                      x->shape);
}

Results lp_normalisation(Import& in) {
  const int64_t p = in.integer("p", 2);
  expect(p == 1 || p == 2, "the attribute 'p' must be 1 or 2, not {}", p);
  const Expr x = widened(in.float_input(0));
  const Expr sum = in.b.reduce({Folding::kSum}, in.b.map(p == 1 ? of(Fn::kAbs, x) : x * x),
                               {in.axis(in.input(0)->rank(), -1)}, true);
  const Expr length = p == 1 ? sum : of(Fn::kSqrt, sum);
  return cast(where(!equals(length, 0.0), x / length), in[0].dtype());
}

Results mean_variance_normalisation(Import& in) {
  constexpr double kEpsilon = 1e-9;  // from the standard's function body
  Value* x = in.float_input(0);
  // Before opset 9, two flags said what the axes now do.
  const Dims usual = in.flag("across_channels") ? Dims{0, 1, 2, 3} : Dims{0, 2, 3};
  const Dims given = in.has("axes") ? in.attribute<Dims>("axes") : usual;
  const auto [mean, variance] =
      moments(in.b, x, given.empty() ? axis_range(0, x->rank()) : axis_set(given, x->rank()));
  const Expr deviation = widened(x) - mean;
  if (!in.flag("normalize_variance", true)) return cast(deviation, x->dtype);
  return cast(deviation / (of(Fn::kSqrt, variance) + kEpsilon), x->dtype);
}

Results local_response_normalisation(Import& in) {
  Value* x = in.float_input(0);
  expect(x->rank() >= 2, "the input has no channel axis");
  const int64_t size = in.positive("size");
  const Expr squares = fold_taps(in.b, Folding::kSum, x->shape, size, [&](const Expr& tap) {
    std::vector<Expr> at = positions(x->rank());
    at[1] = at[1] + (tap - integer_literal((size - 1) / 2));
    const Expr neighbour = widened(lookup(x, at));
    return where(is_within(at[1], x->dim(1)), neighbour * neighbour);
  });
  const Expr base =
      in.real("bias", 1) + squares * (in.real("alpha", 1e-4F) / static_cast<double>(size));
  return cast(widened(x) / power(base, in.real("beta", 0.75)), x->dtype);
}

}  // namespace

OperatorTable normalisation_operators() {
  return {
      {"BatchNormalization", 1, 5, 5, batch_norm, check_batch_norm},
      {"GroupNormalization", 18, 3, 3, group_norm},
      {"InstanceNormalization", 1, 3, 3, instance_norm},
      // Standard from opset 17 on, but ONNX Runtime's optimiser writes it into any.
      {"LayerNormalization", 1, 2, 3, layer_norm},
      {"LpNormalization", 1, 1, 1, lp_normalisation},
      {"LRN", 1, 1, 1, local_response_normalisation},
      {"MeanVarianceNormalization", 1, 1, 1, mean_variance_normalisation},
      {"RMSNormalization", 23, 2, 2, rms_norm},
      // ONNX Runtime's name for it, which that puts in the standard domain.
      {"SimplifiedLayerNormalization", 1, 2, 2, rms_norm,
       [](const NodeReader& in) { in.refuse_output(1, "inv_std_var"); }},
  };
}

}  // namespace reprise
