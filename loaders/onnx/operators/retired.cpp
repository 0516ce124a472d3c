// The experimental operators that opset 10 removed. Early model zoos still hold them.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/standard_form.h"
#include "loaders/onnx/compose/tables.h"

namespace reprise {
namespace {

Results affine(Import& in) { return in[0] * in.real("alpha", 1) + in.real("beta", 0); }

Results crop(Import& in) {
  Value* x = in.input_of_rank(0, 4);
  const auto border = in.attribute<Dims>("border");  // left, top, right, bottom
  const auto sizes = in.attribute<Dims>("scale", Dims{});
  expect(border.size() == 4 && (sizes.empty() || sizes.size() == 2),
         "'border' must have 4 values, and 'scale' 2");
  for (int axis = 2; axis < 4; ++axis) {
    const Size start = border[3 - axis];
    const Size count = sizes.empty() ? x->dim(axis) - start - border[5 - axis] : sizes[axis - 2];
    require(start.hint() >= 0 && !in.guards.less(x->dim(axis), start + count), Status::kBadRequest,
            "the borders do not fit in the shape {}", hints(in.input(0)->shape));
    x = in.b.slice(x, axis, start, count);
  }
  return x;
}

Results dynamic_slice(Import& in) {
  return as_standard(in, "Slice", {in.input(0), in.input(1), in.input(2), in.optional_input(3)});
}

Results scale_image(Import& in) {
  Value* x = in.input_of_rank(0, 4);
  Expr y = Expr(x) * in.real("scale", 1);
  if (optional_list(in, {"bias"}))
    y = y + along_axis(in.b, list_constant(in, "bias", x->dtype), 1, 4);
  return in.b.map(x->shape, y);
}

Results parametric_softplus(Import& in) {
  return softplus(in[0] * in.real("beta")) * in.real("alpha");
}

Results scaled_tanh(Import& in) {
  return of(Fn::kTanh, in[0] * in.real("beta")) * in.real("alpha");
}

}  // namespace

OperatorTable retired_operators() {
  return {
      {"Affine", 1, 1, 1, affine},
      {"Crop", 1, 1, 1, crop},
      {"DynamicSlice", 1, 3, 4, dynamic_slice},
      {"ImageScaler", 1, 1, 1, scale_image},
      {"ParametricSoftplus", 1, 1, 1, parametric_softplus},
      {"Scale", 1, 1, 1, [](Import& in) -> Results { return in[0] * in.real("scale", 1); }},
      {"ScaledTanh", 1, 1, 1, scaled_tanh},
  };
}

}  // namespace reprise
