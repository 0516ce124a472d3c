// The operators of ai.onnx.ml that look up keys. The host numbers them, and the device goes on.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/host.h"
#include "loaders/onnx/compose/strings.h"
#include "loaders/onnx/compose/tables.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Tensor default_value(const NodeReader& in, DType dtype) {
  if (const std::optional<Tensor> given = optional_list(in, {"default_tensor"})) return *given;
  if (dtype == DType::kString)
    return Tensor::from_strings({1}, {in.attribute<std::string>("default_string", "_Unused")});
  if (is_float(dtype))
    return Tensor::from_doubles(dtype, {1}, std::vector{in.real("default_float", -0.0)});
  return Tensor::from_integers(dtype, {1}, Dims{in.integer("default_int64", -1)});
}

Value* translate(Import& in, const Tensor& keys, const Tensor& values) {
  const Tensor fallback = default_value(in, values.dtype());
  expect(keys.count() == values.count() && fallback.count() == 1,
         "there are {} keys, {} values and {} defaults", keys.count(), values.count(),
         fallback.count());
  const Expr number = numbers_in(in, in.input(0), keys);
  return in.b.map(select(number < 0.0, in.b.squeeze(node_constant(in, "default", fallback), 0),
                         lookup(node_constant(in, "values", values), {number})));
}

/// In the direction that the input's dtype calls for.
Value* translate_either_way(Import& in, const Tensor& strings, const Tensor& integers) {
  return in[0].dtype() == DType::kString ? translate(in, strings, integers)
                                         : translate(in, integers, strings);
}

Results encode_labels(Import& in) {
  if (in.node.opset >= 2) {
    return translate(
        in, list(in, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
        list(in, {"values_tensor", "values_strings", "values_int64s", "values_floats"}));
  }
  const Tensor classes = list(in, {"classes_strings"});
  const Tensor numbers(DType::kInt64, classes.shape());
  for (int64_t index = 0; index < numbers.count(); ++index)
    numbers.data_as<int64_t>()[index] = index;
  return translate_either_way(in, classes, numbers);
}

Results map_categories(Import& in) {
  return translate_either_way(in, list(in, {"cats_strings"}), list(in, {"cats_int64s"}));
}

Results one_hot(Import& in) {
  const Tensor categories = list(in, {"cats_strings", "cats_int64s"});
  Value* x = in.input(0);
  if (is_float(x->dtype)) x = in.b.cast(x, DType::kInt64);
  Expr number = in.b.unsqueeze(numbers_in(in, x, categories), x->rank());
  if (!in.flag("zeros", true)) number = checked_offset(number, categories.count());
  Shape shape = x->shape;
  shape.emplace_back(categories.count());
  return in.b.map(shape, cast(equals(number, position(x->rank())), DType::kFloat32));
}

struct KeysAndValues {
  Value* keys;
  Value* values;
};

KeysAndValues map_input(const Import& in) {
  const auto* map = std::get_if<Sequence>(in.bindings.data());
  if (map == nullptr || !map->holds_maps || map->items[1]->rank() != 1)
    fail(Status::kInvalidModel, "the input must be a map");
  return {map->items[0], map->items[1]};
}

/// [1, width], with each value at its place, unless that is out of range.
Value* spread(Builder& b, Value* places, Value* values, int64_t width, Value* filler) {
  Value* row = b.scatter(b.broadcast(filler, {1, width, 1}), b.unsqueeze(places, 0),
                         b.reshape(values, {1, values->dim(0), 1}));
  return b.squeeze(row, 2);
}

Results vectorize_map(Import& in) {
  const auto [keys, values] = map_input(in);
  const Tensor vocabulary = list(in, {"string_vocabulary", "int64_vocabulary"});
  return spread(in.b, numbers_in(in, keys, vocabulary), values, vocabulary.count(),
                in.b.fill({}, literal(0, values->dtype)));
}

Results cast_map(Import& in) {
  const auto [keys, given] = map_input(in);
  expect(keys->dtype == DType::kInt64, "the keys must be int64, not {}", keys->dtype);
  const std::string target = in.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const DType dtype = target == "TO_FLOAT"    ? DType::kFloat32
                      : target == "TO_STRING" ? DType::kString
                                              : DType::kInt64;
  Value* values = converted(in, given, dtype);
  if (in.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE")
    return in.b.unsqueeze(in.b.gather(values, in.b.sort(keys, keys->dim(0)), 0), 0);
  Value* zero =
      converted(in, in.b.constant(Tensor::from_integers(DType::kInt64, {}, Dims{0})), dtype);
  return spread(in.b, keys, values, in.positive("max_map", 1), zero);
}

}  // namespace

OperatorTable ml_category_operators() {
  return {
      {"ai.onnx.ml.CastMap", 1, 1, 1, cast_map},
      {"ai.onnx.ml.CategoryMapper", 1, 1, 1, map_categories},
      {"ai.onnx.ml.DictVectorizer", 1, 1, 1, vectorize_map},
      {"ai.onnx.ml.LabelEncoder", 1, 1, 1, encode_labels},
      {"ai.onnx.ml.OneHotEncoder", 1, 1, 1, one_hot},
  };
}

}  // namespace reprise
