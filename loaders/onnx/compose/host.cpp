#include "loaders/onnx/compose/host.h"

#include <algorithm>
#include <cmath>

namespace reprise {
namespace {

std::string spelling(const Tensor& words, int64_t index) {
  if (words.dtype() == DType::kString) return std::string(words.string_at(index));
  if (!is_float(words.dtype())) return std::to_string(words.integer_at(index));
  const double number = words.double_at(index) + 0.0;  // which makes 0 of -0
  return std::isnan(number) ? "NaN" : std::to_string(bits_as<int64_t>(number));
}

}  // namespace

std::vector<Value*> on_host(Import& in, const std::vector<Value*>& operands,
                            const std::vector<HostResult>& results, HostFunction function) {
  std::vector<Value*> values;
  if (std::ranges::all_of(operands, &Value::is_constant)) {
    std::vector<Tensor> tensors;
    for (Value* operand : operands) tensors.push_back(in.evaluator.tensor(operand));
    for (const Tensor& result : function(tensors)) values.push_back(in.b.constant(result));
    return values;
  }
  require(in.evaluator.stages.may_end(), Status::kUnsupported,
          "an operator that runs on the host is not supported here");
  std::vector<Stages::HostResult> forms;
  for (const HostResult& result : results)
    forms.push_back({result.dtype, static_cast<int>(result.shape.size()) + result.open_axes});
  values = in.evaluator.stages.call_host(
      operands, forms,
      [&node = in.node, function = std::move(function)](const std::vector<Tensor>& tensors) {
        return with_context(text("node '{}' ({})", node.name, node.operator_name()),
                            [&] { return function(tensors); });
      });
  for (size_t index = 0; index < values.size(); ++index) {
    Shape shape = values[index]->shape;
    std::ranges::copy(results[index].shape, shape.begin());
    require(in.guards.equal(shape, values[index]->shape), Status::kInternal,
            "the host gave the shape {}, not {}", hints(values[index]->shape), hints(shape));
    values[index] = in.b.reshape(values[index], shape);
  }
  return values;
}

Value* each_on_host(Import& in, Value* x, DType dtype,
                    std::function<Tensor(const Tensor&)> function) {
  return on_host(in, {x}, {{dtype, x->shape}},
                 [function = std::move(function)](const std::vector<Tensor>& operands) {
                   return std::vector{function(operands[0])};
                 })[0];
}

Vocabulary::Vocabulary(const Tensor& words) {
  for (int64_t index = 0, count = words.count(); index < count; ++index)
    numbers_[spelling(words, index)] = index;
}

int64_t Vocabulary::number_of(const Tensor& words, int64_t index) const {
  const auto found = numbers_.find(spelling(words, index));
  return found != numbers_.end() ? found->second : kUnknown;
}

Value* numbers_in(Import& in, Value* x, const Tensor& words) {
  expect((x->dtype == DType::kString) == (words.dtype() == DType::kString) &&
             is_float(x->dtype) == is_float(words.dtype()),
         "{} cannot be looked up among keys of {}", x->dtype, words.dtype());
  return each_on_host(in, x, DType::kInt64, [vocabulary = Vocabulary(words)](const Tensor& given) {
    Tensor numbers(DType::kInt64, given.shape());
    for (int64_t index = 0, count = given.count(); index < count; ++index)
      numbers.data_as<int64_t>()[index] = vocabulary.number_of(given, index);
    return numbers;
  });
}

}  // namespace reprise
