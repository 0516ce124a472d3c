// Activation functions.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Results gelu(Import& in) {
  return in.choice("approximate", {"none", "tanh"}) == "none" ? of(Fn::kGelu, in[0])
                                                              : tanh_gelu(in[0]);
}

Results prelu(Import& in) {
  Value* slope = in.input(1);
  if (in.node.opset < 7 && slope->rank() == 1 && in.input(0)->rank() > 2) {  // one for each channel
    Shape shape = slope->shape;
    shape.resize(in.input(0)->rank() - 1, 1);
    slope = in.b.reshape(slope, shape);
  }
  return in.b.map(in.input(0)->shape, select(in[0] < 0.0, in[0] * slope, in[0]));
}

Results celu(Import& in) {
  const double alpha = in.real("alpha", 1);
  return maximum(in[0], 0.0) + minimum(alpha * of(Fn::kExpm1, in[0] / alpha), 0.0);
}

Results selu(Import& in) {
  const bool is_rounded = in.node.opset < 6;
  return in.real("gamma", is_rounded ? 1.0507F : 1.05070102214813232) *
         elu(in[0], in.real("alpha", is_rounded ? 1.6732F : 1.67326319217681885));
}

Results shrink(Import& in) {
  const Expr x = is_float(in[0].dtype()) ? in[0] : cast(in[0], DType::kFloat64);
  const double limit = in.real("lambd", 0.5);
  const double bias = in.real("bias", 0);
  return cast(select(x < -limit, x + bias, select(limit < x, x - bias, literal(0, x.dtype()))),
              in[0].dtype());
}

/// Applies `work(x, axis)`. Before opset 13, all the axes from 'axis' on count as one.
template <class Work>
Value* along_rows(Import& in, const Work& work) {
  Value* x = in.float_input(0);
  if (in.node.opset >= 13) return work(x, in.axis(x->rank(), -1));
  const int axis = in.axis(x->rank(), 1);
  Shape rows(x->shape.begin(), x->shape.begin() + axis);
  rows.push_back(product(std::span(x->shape).subspan(axis)));
  return in.b.reshape(work(in.b.reshape(x, rows), axis), x->shape);
}

template <bool kLog>
Results softmax(Import& in) {
  return along_rows(in, [&](Value* x, int axis) { return in.b.softmax(x, axis, kLog); });
}

Results hardmax(Import& in) {
  return along_rows(in, [&](Value* x, int axis) {
    if (x->dim(axis) == 0) return x;
    Value* first = in.b.reduce({Folding::kArgMax}, x, {axis}, true);
    return in.b.map(x->shape, cast(equals(position(axis), first), x->dtype));
  });
}

}  // namespace

OperatorTable activation_operators() {
  return {
      {"Celu", 12, 1, 1, celu},
      {"Elu", 1, 1, 1, [](Import& in) -> Results { return elu(in[0], in.real("alpha", 1)); }},
      {"Gelu", 20, 1, 1, gelu},
      {"Hardmax", 1, 1, 1, hardmax},
      {"HardSigmoid", 1, 1, 1,
       [](Import& in) -> Results {
         return clamp(in[0] * in.real("alpha", 0.2) + in.real("beta", 0.5), 0, 1);
       }},
      {"HardSwish", 14, 1, 1,
       [](Import& in) -> Results { return in[0] * clamp(in[0] * (1.0 / 6) + 0.5, 0, 1); }},
      {"LeakyRelu", 1, 1, 1,
       [](Import& in) -> Results {
         return select(in[0] < 0.0, in[0] * in.real("alpha", 0.01), in[0]);
       }},
      {"LogSoftmax", 1, 1, 1, softmax<true>},
      {"Mish", 18, 1, 1,
       [](Import& in) -> Results { return in[0] * of(Fn::kTanh, softplus(in[0])); }},
      {"PRelu", 1, 2, 2, prelu},
      {"Relu", 1, 1, 1, [](Import& in) -> Results { return maximum(in[0], 0.0); }},
      {"Selu", 1, 1, 1, selu},
      {"Shrink", 9, 1, 1, shrink},
      {"Sigmoid", 1, 1, 1, [](Import& in) -> Results { return of(Fn::kSigmoid, in[0]); }},
      {"Softmax", 1, 1, 1, softmax<false>},
      {"Softplus", 1, 1, 1, [](Import& in) -> Results { return softplus(in[0]); }},
      {"Softsign", 1, 1, 1,
       [](Import& in) -> Results { return in[0] / (1.0 + of(Fn::kAbs, in[0])); }},
      {"ThresholdedRelu", 10, 1, 1,
       [](Import& in) -> Results {
         return select(in.real("alpha", 1) < in[0], in[0], literal(0, in[0].dtype()));
       }},
  };
}

}  // namespace reprise
