// ONNX Runtime's fusions around convolutions and GEMMs, such as a diffusion model's, taken apart
// again.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/norms.h"
#include "loaders/onnx/compose/standard_form.h"
#include "loaders/onnx/compose/window.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// An operator of one input, and the attributes that 'activation_params' lists for it.
struct Activation {
  std::string_view name;
  std::vector<std::string> parameters = {};
  std::string_view domain = {};
};

const Activation& activation_of(const NodeReader& in) {
  static const std::vector<Activation> all{{"Identity"},
                                           {"Celu", {"alpha"}},
                                           {"Clip", {"min", "max"}},
                                           {"Elu", {"alpha"}},
                                           {"Erf"},
                                           {"FastGelu", {}, "com.microsoft."},
                                           {"Gelu"},
                                           {"HardSigmoid", {"alpha", "beta"}},
                                           {"HardSwish"},
                                           {"LeakyRelu", {"alpha"}},
                                           {"ParametricSoftplus", {"alpha", "beta"}},
                                           {"QuickGelu", {"alpha"}, "com.microsoft."},
                                           {"Relu"},
                                           {"ScaledTanh", {"alpha", "beta"}},
                                           {"Selu", {"alpha", "gamma"}},
                                           {"Sigmoid"},
                                           {"Softmax"},
                                           {"Softplus"},
                                           {"Softsign"},
                                           {"Tanh"},
                                           {"ThresholdedRelu", {"alpha"}}};
  const auto name = in.attribute<std::string>("activation", "");
  for (const Activation& known : all) {
    if (name.empty() || is_same_word(name, known.name)) return known;
  }
  fail(Status::kUnsupported, "the activation '{}' is not supported", name);
}

void check_activation(const NodeReader& in) { activation_of(in); }

/// The activation's attributes are in a list, or else the node has them with a prefix.
Value* activated(Import& in, Value* x) {
  constexpr std::string_view kPrefix = "activation_";
  const Activation& activation = activation_of(in);
  NodeAttributes attributes;
  for (const auto& [name, value] : in.node.attributes) {
    if (name.starts_with(kPrefix)) attributes[name.substr(kPrefix.size())] = value;
  }
  const auto listed = in.attribute<std::vector<double>>("activation_params", std::vector<double>{});
  for (size_t index = 0; index < listed.size(); ++index) {
    const bool is_named = index < activation.parameters.size();
    require(is_named || listed[index] == 0, Status::kUnsupported,
            "'activation_params' is too long for {}", activation.name);
    if (is_named) attributes[activation.parameters[index]] = listed[index];
  }
  const int64_t opset = activation.name == "Clip" ? 6 : kNewestOpset;  // with bounds as attributes
  const std::string name = text("{}{}", activation.domain, activation.name);
  return first_result(in.b, standard_results(in, name.c_str(), {x}, attributes, opset));
}

template <bool kChannelsLast>
Results fused_conv(Import& in) {
  const int channels = kChannelsLast ? checked_axis(-1, in.input(0)->rank()) : 1;
  expect(in.input(0)->rank() >= 3, "a tensor of rank {} has no spatial axis", in.input(0)->rank());
  Value* x = in.b.move_axis(in.input(0), channels, 1);
  Value* y = in.b.move_axis(convolve(in, x, in.input(1), in.optional_input(2)), 1, channels);
  return activated(in, in.has_input(3) ? in.b.map(y + in[3]) : y);
}

Results fused_gemm(Import& in) { return activated(in, as_standard(in, "Gemm", in.inputs)); }

Results fused_matmul_activation(Import& in) {
  return activated(in, as_standard(in, "com.microsoft.FusedMatMul", in.inputs));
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
      {"com.microsoft.FusedConv", 1, 2, 4, fused_conv<false>, check_activation},
      {"com.microsoft.FusedGemm", 1, 2, 3, fused_gemm, check_activation},
      {"com.microsoft.FusedMatMulActivation", 1, 2, 2, fused_matmul_activation, check_activation},
      {"com.microsoft.GemmFastGelu", 1, 2, 3, gemm_fast_gelu},
      {"com.microsoft.GroupNorm", 1, 3, 3,
       [](Import& in) -> Results { return group_normalised(in, in.input_of_rank(0, 4)); }},
      {"com.microsoft.NhwcConv", 1, 2, 3, nhwc_conv},
      {"com.microsoft.NhwcFusedConv", 1, 2, 4, fused_conv<true>, check_activation},
      {"com.microsoft.SkipGroupNorm", 1, 4, 5, skip_group_norm},
  };
}

}  // namespace reprise
