#include "loaders/onnx/compose/scores.h"

#include <algorithm>
#include <numbers>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/tables.h"

namespace reprise {
namespace {

/// Winitzki's estimate of the inverse error function, and two of Newton's steps.
Expr probit(const Expr& probability) {
  constexpr double kA = 0.147;
  const Expr target = cast(probability, DType::kFloat64) * 2.0 - 1.0;
  const Expr log = of(Fn::kLog1p, -(target * target));
  const Expr middle = log * 0.5 + 2 / (std::numbers::pi * kA);
  const Expr estimate =
      of(Fn::kSign, target) * of(Fn::kSqrt, of(Fn::kSqrt, middle * middle - log / kA) - middle);
  Expr x = estimate;
  for (int step = 0; step < 2; ++step)
    x = x - (of(Fn::kErf, x) - target) * of(Fn::kExp, x * x) / (2 * std::numbers::inv_sqrtpi);
  return cast(select(of(Fn::kAbs, target) < 1.0, x, estimate) * std::numbers::sqrt2,
              probability.dtype());
}

}  // namespace

Value* feature_rows(Import& in) {
  Value* x = in.input(0);
  expect(x->dtype != DType::kString, "the features must be numbers");
  require(x->rank() == 1 || x->rank() == 2, Status::kBadRequest,
          "the features must have rank 1 or 2, not {}", x->rank());
  return x->rank() == 1 ? in.b.unsqueeze(x, 0) : x;
}

PostTransform post_transform(const NodeReader& in) {
  const std::vector<std::string> names{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"};
  const int64_t number =
      in.node.op_type == "TreeEnsemble"
          ? in.integer("post_transform", 0)
          : std::ranges::find(names, in.choice("post_transform", names)) - names.begin();
  expect(number >= 0 && number < std::ssize(names), "there is no post_transform {}", number);
  return static_cast<PostTransform>(number);
}

Value* transformed(Import& in, Value* scores) {
  Builder& b = in.b;
  switch (post_transform(in)) {
    case PostTransform::kSoftmax: return b.softmax(scores, 1);
    case PostTransform::kLogistic: return b.map(of(Fn::kSigmoid, scores));
    case PostTransform::kProbit: return b.map(probit(scores));
    case PostTransform::kSoftmaxZero:
      return b.softmax(b.map(select(of(Fn::kAbs, scores) <= 1e-7, lowest(scores->dtype), scores)),
                       1);
    case PostTransform::kNone: break;
  }
  return scores;
}

Tensor class_labels(const NodeReader& in) {
  return list(in, {"classlabels_strings", "classlabels_ints", "classlabels_int64s"});
}

Value* both_classes(Builder& b, Value* scores, double total) {
  return b.concat({b.map(total - Expr(scores)), scores}, 1);
}

Value* best_label(Import& in, Value* ranks) {
  Value* labels = node_constant(in, "labels", class_labels(in));
  expect(in.guards.equal(ranks->dim(1), labels->dim(0)), "there are {} classes, but {} labels",
         ranks->dim(1).hint(), labels->dim(0).hint());
  return in.b.map(lookup(labels, {in.b.reduce({Folding::kArgMax}, ranks, {1}, false)}));
}

}  // namespace reprise
