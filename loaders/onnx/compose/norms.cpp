#include "loaders/onnx/compose/norms.h"

#include "loaders/onnx/compose/elements.h"

namespace reprise {

Value* scaled_and_shifted(Builder& b, Value* normalised, Value* scale, Value* bias, DType dtype) {
  Expr y = Expr(normalised) * cast(scale, normalised->dtype);
  if (bias != nullptr) y = y + cast(bias, normalised->dtype);
  return b.map(normalised->shape, cast(y, dtype));
}

Moments moments(Builder& b, Value* x, const std::vector<int>& axes) {
  Value* wide = b.map(widened(x));
  Value* mean = b.reduce({Folding::kMean}, wide, axes, true);
  const Expr deviation = Expr(wide) - mean;
  return {mean, b.reduce({Folding::kMean}, b.map(deviation * deviation), axes, true)};
}

}  // namespace reprise
