// Classification losses.
#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Value* class_scores(Import& in) {
  Value* x = in.float_input(0);
  expect(x->rank() >= 2, "the input has no axis of classes");
  return x;
}

Value* likelihood_loss(Import& in, Value* log_probabilities) {
  Builder& b = in.b;
  const Size classes = log_probabilities->dim(1);
  Shape shape = log_probabilities->shape;
  shape.erase(shape.begin() + 1);
  const Expr label = in.input_of_shape(1, shape);
  const Expr counts = in.has("ignore_index") ? !equals(cast(label, DType::kInt64),
                                                       integer_literal(in.integer("ignore_index")))
                                             : literal(1, DType::kBool);
  const Expr target = checked_offset(where(counts, label), classes);
  std::vector<Expr> at = positions(log_probabilities->rank() - 1);
  at.insert(at.begin() + 1, target);
  const Expr picked = widened(lookup(log_probabilities, at));
  const Expr weight = in.has_input(2) ? widened(lookup(in.input_of_shape(2, {classes}), {target}))
                                      : literal(1, picked.dtype());
  const auto total = [&](const Expr& term) -> Expr {
    return b.reduce({Folding::kSum}, b.map(shape, where(counts, term)),
                    axis_range(0, log_probabilities->rank() - 1), false);
  };
  const Expr loss = -picked * weight;
  const DType dtype = log_probabilities->dtype;
  const std::string reduction = in.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return b.map(shape, cast(where(counts, loss), dtype));
  return b.map(cast(reduction == "sum" ? total(loss) : total(loss) / total(weight), dtype));
}

Results cross_entropy_loss(Import& in) {
  Value* log_probabilities = in.b.softmax(class_scores(in), 1, true);
  return std::vector{likelihood_loss(in, log_probabilities), log_probabilities};
}

}  // namespace

OperatorTable loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", 12, 2, 3,
       [](Import& in) -> Results { return likelihood_loss(in, class_scores(in)); }},
      {"SoftmaxCrossEntropyLoss", 12, 2, 3, cross_entropy_loss},
  };
}

}  // namespace reprise
