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

Results range(Import& in) {
  const DType dtype = in[0].dtype();
  if (is_float(dtype)) {
    const double start = in.number(0);
    const double step = in.number(2);
    const double count = std::ceil((in.number(1) - start) / step);
    require(std::isfinite(count), Status::kBadRequest, "the range has no end");
    const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
    return in.b.map({convert<int64_t>(std::max(count, 0.0))},
                    cast(start + cast(position(0), wide) * step, dtype));
  }
  const Size start = in.size(0);
  const int64_t step = in.guards.fix(in.size(2));
  require(step != 0, Status::kBadRequest, "the step is zero");
  const Size count =
      in.guards.max(floor_div(in.size(1) - start + (step > 0 ? step - 1 : step + 1), step), 0);
  return in.b.map({count}, cast(position(0) * integer_literal(step) + size_expr(start), dtype));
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
