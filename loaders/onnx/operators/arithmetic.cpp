// Elementwise arithmetic and logic.
#include <limits>

#include "loaders/onnx/compose/strings.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

template <Fn kFn>
Results unary(Import& in) {
  return call(kFn, {in[0]});
}

/// Before opset 7, the second operand was lined up with the first from `axis` on.
Expr second_operand(Import& in) {
  Value* y = in.input(1);
  if (in.node.opset >= 7 || !in.has("axis")) return y;
  Shape shape = y->shape;
  shape.resize(std::max(y->rank(), in.input(0)->rank() -
                                       checked_axis(in.integer("axis"), in.input(0)->rank())),
               1);
  return in.b.reshape(y, shape);
}

template <Fn kFn>
Results binary(Import& in) {
  return call(kFn, {in[0], second_operand(in)});
}

template <Fn kFn>
Results swapped(Import& in) {
  return call(kFn, {second_operand(in), in[0]});
}

template <Fn kFn>
Results chain(Import& in) {
  Value* result = in.input(0);
  for (size_t index = 1; index < in.inputs.size(); ++index)
    result = in.b.map(call(kFn, {result, in[index]}));
  return result;
}

Results mean(Import& in) {
  Value* sum = std::get<Value*>(chain<Fn::kAdd>(in).values[0]);
  return Expr(sum) / static_cast<double>(in.inputs.size());
}

Results power(Import& in) {
  const Expr base = in[0];
  const Expr exponent = second_operand(in);
  if (is_float(base.dtype()) &&
      (size_of(exponent.dtype()) <= size_of(base.dtype()) && is_float(exponent.dtype()))) {
    return call(Fn::kPow, {base, cast(exponent, base.dtype())});
  }
  // An exponent must not be rounded to the base's type, unless it is a constant that survives that.
  const bool constant = in.input(1)->is_constant && product(in.input(1)->shape) == 1;
  const bool survives = constant && rounded(in.number(1), base.dtype()) == in.number(1);
  const bool is_wide = base.dtype() == DType::kFloat64 ||
                       (is_integer(exponent.dtype()) && size_of(exponent.dtype()) > 2);
  const DType common = survives ? base.dtype()
                       : !is_float(base.dtype())
                           ? (is_float(exponent.dtype()) ? DType::kFloat64 : DType::kInt64)
                       : is_wide ? DType::kFloat64
                                 : DType::kFloat32;
  return cast(call(Fn::kPow, {cast(base, common), cast(exponent, common)}), base.dtype());
}

Expr comparable(const Import& in) {
  Value* x = in.float_input(0);
  return is_storage_only(x->dtype) ? cast(x, DType::kFloat32) : x;
}

Results is_infinite(Import& in) {
  const Expr no = literal(0, DType::kBool);
  const Expr x = comparable(in);
  const Expr any = (in.flag("detect_positive", true) ? equals(x, highest(x.dtype())) : no) |
                   (in.flag("detect_negative", true) ? equals(x, lowest(x.dtype())) : no);
  return in.b.map(in.input(0)->shape, any);
}

Results clip(Import& in) {
  if (in.node.opset < 11) {
    expect(!in.has_input(1) && !in.has_input(2), "before opset 11, the bounds are attributes");
    constexpr double kLargest = std::numeric_limits<float>::max();
    return minimum(maximum(in[0], in.real("min", -kLargest)), in.real("max", kLargest));
  }
  Expr x = in[0];
  if (in.has_input(1)) x = maximum(x, in.scalar(1));
  if (in.has_input(2)) x = minimum(x, in.scalar(2));
  return x;
}

Results shift(Import& in) {
  expect(!in.attribute<std::string>("direction", "").empty(),
         "the attribute 'direction' is missing");
  const bool left = in.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return call(left ? Fn::kShiftLeft : Fn::kShiftRight, {in[0], in[1]});
}

template <Fn kFn>
Results logical(Import& in) {
  expect(in[0].dtype() == DType::kBool, "the operands must be bool, not {}", in[0].dtype());
  return binary<kFn>(in);
}

Results equal(Import& in) {
  if (in[0].dtype() == DType::kString) return equal_strings(in, in.input(0), in.input(1));
  return binary<Fn::kEqual>(in);
}

}  // namespace

OperatorTable arithmetic_operators() {
  return {
      {"Abs", 1, 1, 1, unary<Fn::kAbs>},
      {"Acos", 7, 1, 1, unary<Fn::kAcos>},
      {"Acosh", 9, 1, 1, unary<Fn::kAcosh>},
      {"Add", 1, 2, 2, binary<Fn::kAdd>},
      {"And", 1, 2, 2, logical<Fn::kAnd>},
      {"Asin", 7, 1, 1, unary<Fn::kAsin>},
      {"Asinh", 9, 1, 1, unary<Fn::kAsinh>},
      {"Atan", 7, 1, 1, unary<Fn::kAtan>},
      {"Atanh", 9, 1, 1, unary<Fn::kAtanh>},
      {"BitShift", 11, 2, 2, shift},
      {"BitwiseAnd", 18, 2, 2, binary<Fn::kAnd>},
      {"BitwiseNot", 18, 1, 1, unary<Fn::kBitNot>},
      {"BitwiseOr", 18, 2, 2, binary<Fn::kOr>},
      {"BitwiseXor", 18, 2, 2, binary<Fn::kXor>},
      {"Ceil", 1, 1, 1, unary<Fn::kCeil>},
      {"Clip", 1, 1, 3, clip},
      {"Cos", 7, 1, 1, unary<Fn::kCos>},
      {"Cosh", 9, 1, 1, unary<Fn::kCosh>},
      {"Div", 1, 2, 2, binary<Fn::kDiv>},
      {"Equal", 1, 2, 2, equal},
      {"Erf", 9, 1, 1, unary<Fn::kErf>},
      {"Exp", 1, 1, 1, unary<Fn::kExp>},
      {"Floor", 1, 1, 1, unary<Fn::kFloor>},
      {"Greater", 1, 2, 2, swapped<Fn::kLess>},
      {"GreaterOrEqual", 12, 2, 2, swapped<Fn::kLessEqual>},
      {"IsInf", 10, 1, 1, is_infinite},
      {"IsNaN", 9, 1, 1, [](Import& in) -> Results { return call(Fn::kIsNan, {comparable(in)}); }},
      {"Less", 1, 2, 2, binary<Fn::kLess>},
      {"LessOrEqual", 12, 2, 2, binary<Fn::kLessEqual>},
      {"Log", 1, 1, 1, unary<Fn::kLog>},
      {"Max", 1, 1, kAnyCount, chain<Fn::kMax>},
      {"Mean", 1, 1, kAnyCount, mean},
      {"Min", 1, 1, kAnyCount, chain<Fn::kMin>},
      {"Mod", 10, 2, 2,
       [](Import& in) -> Results {
         return call(in.flag("fmod") ? Fn::kRem : Fn::kMod, {in[0], in[1]});
       }},
      {"Mul", 1, 2, 2, binary<Fn::kMul>},
      {"Neg", 1, 1, 1, unary<Fn::kNeg>},
      {"Not", 1, 1, 1, [](Import& in) -> Results { return !in[0]; }},
      {"Or", 1, 2, 2, logical<Fn::kOr>},
      {"Pow", 1, 2, 2, power},
      {"Reciprocal", 1, 1, 1, [](Import& in) -> Results { return 1.0 / in[0]; }},
      {"Round", 11, 1, 1, unary<Fn::kRound>},
      {"Sign", 9, 1, 1, unary<Fn::kSign>},
      {"Sin", 7, 1, 1, unary<Fn::kSin>},
      {"Sinh", 9, 1, 1, unary<Fn::kSinh>},
      {"Sqrt", 1, 1, 1, unary<Fn::kSqrt>},
      {"Sub", 1, 2, 2, binary<Fn::kSub>},
      {"Sum", 1, 1, kAnyCount, chain<Fn::kAdd>},
      {"Tan", 7, 1, 1, unary<Fn::kTan>},
      {"Tanh", 1, 1, 1, unary<Fn::kTanh>},
      {"Where", 9, 3, 3, [](Import& in) -> Results { return select(in[0], in[1], in[2]); }},
      {"Xor", 1, 2, 2, logical<Fn::kXor>},
  };
}

}  // namespace reprise
