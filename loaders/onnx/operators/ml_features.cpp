// The numeric preprocessing of ai.onnx.ml.
#include <cmath>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/scores.h"
#include "loaders/onnx/compose/tables.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

/// Results are float32, but float64 features keep their digits until then.
Expr as_real(Value* x) { return x->dtype == DType::kFloat64 ? x : cast(x, DType::kFloat32); }

Results extract(Import& in) {
  Value* x = in.input(0);
  expect(x->rank() > 0, "a scalar has no features");
  if (x->rank() == 1) x = in.b.unsqueeze(x, 0);
  return in.b.gather(x, in.b.reshape(in.input(1), {product(in.input(1)->shape)}), x->rank() - 1);
}

Results binarize(Import& in) {
  const Expr x = as_real(in.input(0));
  return cast(in.real("threshold", 0) < x, in[0].dtype());
}

Results vectorize(Import& in) {
  const auto widths = in.attribute<Dims>("inputdimensions");
  expect(widths.size() == in.inputs.size(), "'inputdimensions' must have {} entries",
         in.inputs.size());
  std::vector<Value*> parts;
  for (const int64_t width : widths) {
    Value* x = in.b.cast(in.input(parts.size()), DType::kFloat32);
    if (x->rank() < 2) x = in.b.unsqueeze(x, 0);
    const Size given = product(std::span(x->shape).subspan(1));
    parts.push_back(in.b.pad(in.b.reshape(x, {x->dim(0), given}), {0, 0}, {0, Size(width) - given},
                             literal(0, x->dtype)));
  }
  return in.b.concat(parts, 1);
}

Results impute(Import& in) {
  Value* x = in.input(0);
  if (!is_float(x->dtype)) {
    const Expr missing = integer_literal(in.integer("replaced_value_int64", 0));
    return in.b.map(x->shape, select(equals(cast(x, DType::kInt64), missing),
                                     list_constant(in, "imputed_value_int64s", x->dtype), x));
  }
  const double missing = in.real("replaced_value_float", 0);
  return in.b.map(x->shape, select(std::isnan(missing) ? of(Fn::kIsNan, x) : equals(x, missing),
                                   list_constant(in, "imputed_value_floats", x->dtype), x));
}

Results normalise(Import& in) {
  const Expr x = as_real(feature_rows(in));
  const std::string norm = in.choice("norm", {"MAX", "L1", "L2"});
  Value* terms = in.b.map(norm == "MAX" ? x : norm == "L1" ? of(Fn::kAbs, x) : x * x);
  Expr size = in.b.reduce({norm == "MAX" ? Folding::kMax : Folding::kSum}, terms, {1}, true);
  if (norm == "L2") size = of(Fn::kSqrt, size);
  Value* y = in.b.map(cast(select(equals(size, 0.0), x, x / size), DType::kFloat32));
  return in.b.reshape(y, in.input(0)->shape);
}

Results scale(Import& in) {
  Expr x = as_real(in.input(0));
  if (optional_list(in, {"offset"})) x = x - list_constant(in, "offset", x.dtype());
  if (optional_list(in, {"scale"})) x = x * list_constant(in, "scale", x.dtype());
  return in.b.map(in.input(0)->shape, cast(x, DType::kFloat32));
}

Results zip_map(Import& in) {
  Value* keys = node_constant(in, "labels", class_labels(in));
  Value* rows = feature_rows(in);
  require(in.guards.equal(rows->dim(1), keys->dim(0)), Status::kBadRequest,
          "there are {} columns for {} labels", rows->dim(1).hint(), keys->dim(0).hint());
  return Sequence{{keys, rows}, true};
}

}  // namespace

OperatorTable ml_feature_operators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", 1, 2, 2, extract},
      {"ai.onnx.ml.Binarizer", 1, 1, 1, binarize},
      {"ai.onnx.ml.FeatureVectorizer", 1, 1, kAnyCount, vectorize},
      {"ai.onnx.ml.Imputer", 1, 1, 1, impute},
      {"ai.onnx.ml.Normalizer", 1, 1, 1, normalise},
      {"ai.onnx.ml.Scaler", 1, 1, 1, scale},
      {"ai.onnx.ml.ZipMap", 1, 1, 1, zip_map},
  };
}

}  // namespace reprise
