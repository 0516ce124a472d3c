// ONNX Runtime's fusions around convolutions and products, such as a diffusion model's, taken apart
// again.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/norms.h"
#include "loaders/onnx/compose/standard_form.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

std::string activation_of(const NodeReader& in) {
  const auto name = in.attribute<std::string>("activation", "");
  for (const char* known : {"", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "Clip", "HardSigmoid"}) {
    if (name == known) return name;
  }
  fail(Status::kUnsupported, "the activation '{}' is not supported", name);
}

void check_activation(const NodeReader& in) { activation_of(in); }

Expr activated(const NodeReader& in, const Expr& x, double alpha, double beta) {
  const std::string name = activation_of(in);
  if (name == "Relu") return maximum(x, 0.0);
  if (name == "Sigmoid") return of(Fn::kSigmoid, x);
  if (name == "Tanh") return of(Fn::kTanh, x);
  if (name == "LeakyRelu") return select(x < 0.0, x * alpha, x);
  if (name == "Clip") return clamp(x, alpha, beta);
  return name == "HardSigmoid" ? clamp(x * alpha + beta, 0, 1) : x;
}

Results fused_conv(Import& in) {
  Expr y = as_standard(in, "Conv", {in.input(0), in.input(1), in.optional_input(2)});
  if (in.has_input(3)) y = y + in[3];
  auto parameters = in.attribute<std::vector<double>>("activation_params", std::vector<double>{});
  parameters.resize(2);
  return activated(in, y, parameters[0], parameters[1]);
}

Results fused_gemm(Import& in) {
  const bool is_leaky = activation_of(in) == "LeakyRelu";
  return activated(in, as_standard(in, "Gemm", {in.input(0), in.input(1), in.optional_input(2)}),
                   in.real("activation_alpha", is_leaky ? 0.01F : 0.2F),
                   in.real("activation_beta", 0.5));
}

Results nhwc_conv(Import& in) {
  const auto first = [&](size_t index) { return in.b.move_axis(in.input_of_rank(index, 4), 3, 1); };
  return in.b.move_axis(as_standard(in, "Conv", {first(0), first(1), in.optional_input(2)}), 1, 3);
}

Results gemm_fast_gelu(Import& in) {
  const Expr product = in.b.matmul(in.input(0), in.input(1));
  return tanh_gelu(in.has_input(2) ? product + in[2] : product);
}

Results bias_split_gelu(Import& in) {
  Value* sum = in.b.map(in.input_of_rank(0, 3)->shape, in[0] + in[1]);
  const Size half = in.divided(sum->dim(2), 2, "features");
  return in.b.slice(sum, 2, 0, half) * of(Fn::kGelu, in.b.slice(sum, 2, half, half));
}

/// `x` is [N, H, W, C] or [N, C, H, W].
Value* group_normalised(Import& in, Value* x) {
  Builder& b = in.b;
  const int channels = in.flag("channels_last", true) ? 3 : 1;
  x = b.move_axis(x, channels, 1);
  const int64_t groups = in.positive("groups");
  const Size group_size = in.divided(in.guards.fix(x->dim(1)), groups, "channels");
  Value* grouped = b.reshape(x, {x->dim(0), groups, group_size * x->dim(2) * x->dim(3)});
  Value* plain = b.reshape(b.norm(grouped, 2, true, in.real("epsilon", 1e-5F)), x->shape);
  const auto by_channel = [&](size_t index) {
    return along_axis(b, in.input_of_shape(index, {x->dim(1)}), 1, 4);
  };
  Expr y = scaled_and_shifted(b, plain, by_channel(1), by_channel(2), x->dtype);
  if (in.flag("activation")) y = y * of(Fn::kSigmoid, y);
  return b.move_axis(b.map(y), 1, channels);
}

Results skip_group_norm(Import& in) {
  Value* x = in.input_of_rank(0, 4);
  const int channels = in.flag("channels_last", true) ? 3 : 1;
  Value* skip = in.input(3);
  if (skip->rank() == 2)
    skip = in.b.move_axis(in.b.unsqueeze(in.b.unsqueeze(skip, 1), 1), 3, channels);
  Expr element = Expr(x) + skip;
  if (in.has_input(4)) element = element + along_axis(in.b, in.input_of_rank(4, 1), channels, 4);
  Value* sum = in.b.map(x->shape, element);
  return std::vector{group_normalised(in, sum), sum};
}

}  // namespace

OperatorTable microsoft_fused_operators() {
  return {
      {"com.microsoft.BiasAdd", 1, 3, 3,
       [](Import& in) -> Results { return in[0] + in[1] + in[2]; }},
      {"com.microsoft.BiasSplitGelu", 1, 2, 2, bias_split_gelu},
      {"com.microsoft.FusedConv", 1, 2, 4, fused_conv, check_activation},
      {"com.microsoft.FusedGemm", 1, 2, 3, fused_gemm, check_activation},
      {"com.microsoft.GemmFastGelu", 1, 2, 3, gemm_fast_gelu},
      {"com.microsoft.GroupNorm", 1, 3, 3,
       [](Import& in) -> Results { return group_normalised(in, in.input_of_rank(0, 4)); }},
      {"com.microsoft.NhwcConv", 1, 2, 3, nhwc_conv},
      {"com.microsoft.SkipGroupNorm", 1, 4, 5, skip_group_norm},
  };
}

}  // namespace reprise
