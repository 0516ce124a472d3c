// Operators that make a tensor from attributes and sizes.
#include <algorithm>
#include <cmath>

#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Tensor constant_value(const Import& in) {
  if (in.has("value_float"))
    return Tensor::from_doubles(DType::kFloat32, {}, std::vector{in.real("value_float")});
  if (in.has("value_int"))
    return Tensor::from_integers(DType::kInt64, {}, Dims{in.integer("value_int")});
  if (in.has("value_floats")) {
    const auto values = in.attribute<std::vector<double>>("value_floats");
    return Tensor::from_doubles(DType::kFloat32, {std::ssize(values)}, values);
  }
  if (in.has("value_ints")) {
    const auto values = in.attribute<Dims>("value_ints");
    return Tensor::from_integers(DType::kInt64, {std::ssize(values)}, values);
  }
  if (in.has("value_string"))
    return Tensor::from_strings({}, {in.attribute<std::string>("value_string")});
  if (in.has("value_strings")) {
    const auto values = in.attribute<std::vector<std::string>>("value_strings");
    return Tensor::from_strings({std::ssize(values)}, values);
  }
  return in.attribute<Tensor>(in.has("sparse_value") ? "sparse_value" : "value");
}

Results constant_of_shape(Import& in) {
  if (!in.has("value")) return in.b.fill(in.sizes(0), literal(0, DType::kFloat32));
  const auto value = in.attribute<Tensor>("value");
  expect(value.count() == 1, "the value must have one element, not {}", value.count());
  return in.b.fill(in.sizes(0), literal_from(value));
}

Results eye_like(Import& in) {
  const Value* x = in.input_of_rank(0, 2);
  const Expr on_diagonal = equals(position(1) - position(0), integer_literal(in.integer("k", 0)));
  return in.b.map(x->shape, cast(on_diagonal, in.dtype("dtype").value_or(x->dtype)));
}

/// A float input as a size, if it is a whole constant or is cast from an integer that it can hold.
std::optional<Size> whole_number(Import& in, size_t index) {
  constexpr int64_t kExact = 1 << 24;
  Value* x = in.scalar(index);
  if (size_of(x->dtype) < 4) return std::nullopt;
  if (x->is_constant) {
    const double number = in.number(index);
    if (std::abs(number) >= kExact || number != std::floor(number)) return std::nullopt;
    return static_cast<int64_t>(number);
  }
  while (x->from<View>() != nullptr) x = x->op->inputs[0];
  const auto* map = x->from<Map>();
  if (map == nullptr || product(x->shape) != 1) return std::nullopt;
  const Expr element = to_expr(map->formula, x->op->inputs);
  if (element.fn() != Fn::kCast || element[0].fn() != Fn::kInput || !is_integer(element[0].dtype()))
    return std::nullopt;
  const Size size = in.evaluator.sizes(element[0].value())[0];
  const bool is_exact = in.guards.less(size, kExact) && in.guards.less(-kExact, size);
  return is_exact ? std::optional(size) : std::nullopt;
}

Value* float_range(Import& in) {
  const DType dtype = in[0].dtype();
  const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  const auto bound = [&](size_t index, DType as) { return cast(in.scalar(index), as); };
  const Expr steps =
      (bound(1, DType::kFloat64) - bound(0, DType::kFloat64)) / bound(2, DType::kFloat64);
  const Expr is_finite = call(Fn::kAbs, {steps}) < 0x1p62;
  const Size count = in.evaluator.sizes(in.b.map(
      {},
      cast(select(is_finite, maximum(call(Fn::kCeil, {steps}), 0.0), literal(-1, steps.dtype())),
           DType::kInt64)))[0];
  require(!in.guards.less(count, 0), Status::kBadRequest, "the range has no end");
  return in.b.map({count}, cast(bound(0, wide) + cast(position(0), wide) * bound(2, wide), dtype));
}

Results range(Import& in) {
  const DType dtype = in[0].dtype();
  Shape bounds;
  for (size_t index = 0; index < 3; ++index) {
    const std::optional<Size> bound = is_float(dtype) ? whole_number(in, index) : in.size(index);
    if (!bound) return float_range(in);
    bounds.push_back(*bound);
  }
  const int64_t step = in.guards.fix(bounds[2]);
  require(step != 0, Status::kBadRequest, "the step is zero");
  const Size count =
      in.guards.max(floor_div(bounds[1] - bounds[0] + (step > 0 ? step - 1 : step + 1), step), 0);
  return in.b.map({count}, cast(position(0) * integer_literal(step) + size_expr(bounds[0]), dtype));
}

Results shape(Import& in) {
  const Shape& all = in.input(0)->shape;
  const auto rank = std::ssize(all);
  const auto clamped = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = clamped(in.integer("start", 0));
  const int64_t end = std::max(start, clamped(in.integer("end", rank)));
  return in.b.sizes({all.begin() + start, all.begin() + end}, {end - start});
}

}  // namespace

OperatorTable constant_operators() {
  return {
      {"Constant", 1, 0, 0,
       [](Import& in) -> Results { return in.b.constant(constant_value(in)); }},
      {"ConstantOfShape", 9, 1, 1, constant_of_shape},
      {"EyeLike", 9, 1, 1, eye_like, [](const NodeReader& in) { in.dtype("dtype"); }},
      {"Range", 11, 3, 3, range},
      {"Shape", 1, 1, 1, shape},
      {"Size", 1, 1, 1,
       [](Import& in) -> Results { return in.b.sizes({product(in.input(0)->shape)}, {}); }},
  };
}

}  // namespace reprise
