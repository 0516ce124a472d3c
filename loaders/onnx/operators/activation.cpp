// Activation functions.
#include <numbers>

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Expr of(Fn fn, const Expr& x) { return call(fn, {x}); }
Expr clamp01(const Expr& x) { return minimum(maximum(x, 0.0), 1.0); }
/// In the form that cannot overflow.
Expr softplus(const Expr& x) {
  return maximum(x, 0.0) + of(Fn::kLog1p, of(Fn::kExp, -of(Fn::kAbs, x)));
}
Expr elu(const Expr& x, double alpha) { return select(x < 0.0, alpha * of(Fn::kExpm1, x), x); }

Results gelu(Import& in) {
  const Expr x = in[0];
  if (in.choice("approximate", {"none", "tanh"}) == "none") return of(Fn::kGelu, x);
  // 1 + tanh(u) = 2 sigmoid(2 u), which keeps the negative tail accurate.
  constexpr double kTwiceRoot = std::numbers::sqrt2 * 2 * std::numbers::inv_sqrtpi;
  return x * of(Fn::kSigmoid, x * (kTwiceRoot + (kTwiceRoot * 0.044715) * (x * x)));
}

Results prelu(Import& in) {
  Value* slope = in.input(1);
  if (in.node.opset < 7 && slope->rank() == 1 && in.input(0)->rank() > 2) {  // one for each channel
    Shape shape = slope->shape;
    shape.resize(in.input(0)->rank() - 1, 1);
    slope = in.b.reshape(slope, shape);
  }
  return select(in[0] < 0.0, in[0] * slope, in[0]);
}

Results celu(Import& in) {
  const double alpha = in.real("alpha", 1);
  return maximum(in[0], 0.0) + minimum(alpha * of(Fn::kExpm1, in[0] / alpha), 0.0);
}

Results shrink(Import& in) {
  const Expr x = is_float(in[0].dtype()) ? in[0] : cast(in[0], DType::kFloat64);
  const double limit = in.real("lambd", 0.5);
  const double bias = in.real("bias", 0);
  return cast(select(x < -limit, x + bias, select(limit < x, x - bias, literal(0, x.dtype()))),
              in[0].dtype());
}

template <bool kLog>
Results softmax(Import& in) {
  Value* x = in.input(0);
  if (in.node.opset >= 13)
    return in.b.softmax(x, checked_axis(in.integer("axis", -1), x->rank()), kLog);
  // Earlier versions work on all the axes from `axis` on.
  const int axis = checked_axis(in.integer("axis", 1), x->rank());
  Shape rows(x->shape.begin(), x->shape.begin() + axis);
  rows.push_back(product(std::span(x->shape).subspan(axis)));
  return in.b.reshape(in.b.softmax(in.b.reshape(x, rows), axis, kLog), x->shape);
}

}  // namespace

OperatorTable activation_operators() {
  return {
      {"Celu", 12, 1, 1, celu},
      {"Elu", 6, 1, 1, [](Import& in) -> Results { return elu(in[0], in.real("alpha", 1)); }},
      {"Gelu", 20, 1, 1, gelu},
      {"HardSigmoid", 6, 1, 1,
       [](Import& in) -> Results {
         return clamp01(in[0] * in.real("alpha", 0.2) + in.real("beta", 0.5));
       }},
      {"HardSwish", 14, 1, 1,
       [](Import& in) -> Results { return in[0] * clamp01(in[0] * (1.0 / 6) + 0.5); }},
      {"LeakyRelu", 6, 1, 1,
       [](Import& in) -> Results {
         return select(in[0] < 0.0, in[0] * in.real("alpha", 0.01), in[0]);
       }},
      {"LogSoftmax", 1, 1, 1, softmax<true>},
      {"Mish", 18, 1, 1,
       [](Import& in) -> Results { return in[0] * of(Fn::kTanh, softplus(in[0])); }},
      {"PRelu", 6, 2, 2, prelu},
      {"Relu", 6, 1, 1, [](Import& in) -> Results { return maximum(in[0], 0.0); }},
      {"Selu", 6, 1, 1,
       [](Import& in) -> Results {
         return in.real("gamma", 1.05070102214813232) *
                elu(in[0], in.real("alpha", 1.67326319217681885));
       }},
      {"Shrink", 9, 1, 1, shrink},
      {"Sigmoid", 6, 1, 1, [](Import& in) -> Results { return of(Fn::kSigmoid, in[0]); }},
      {"Softmax", 1, 1, 1, softmax<false>},
      {"Softplus", 1, 1, 1, [](Import& in) -> Results { return softplus(in[0]); }},
      {"Softsign", 1, 1, 1,
       [](Import& in) -> Results { return in[0] / (1.0 + of(Fn::kAbs, in[0])); }},
      {"Swish", 24, 1, 1,
       [](Import& in) -> Results { return in[0] * of(Fn::kSigmoid, in[0] * in.real("alpha", 1)); }},
      {"ThresholdedRelu", 10, 1, 1,
       [](Import& in) -> Results {
         return select(in.real("alpha", 1) < in[0], in[0], literal(0, in[0].dtype()));
       }},
  };
}

}  // namespace reprise
