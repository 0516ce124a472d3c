// The linear models and support vector machines of ai.onnx.ml.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "loaders/onnx/compose/elements.h"
#include "loaders/onnx/compose/host.h"
#include "loaders/onnx/compose/scores.h"
#include "loaders/onnx/compose/tables.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

constexpr DType kScore = DType::kFloat32;
// A decision is a long sum of large terms of both signs, which float32 would lose.
constexpr DType kWide = DType::kFloat64;

/// A list as `count` vectors, each as long as a row of `x`.
Value* vectors_like(Import& in, Value* x, std::string_view name, int64_t count) {
  Value* flat = list_constant(in, name, x->dtype);
  const Size length = in.divided(flat->dim(0), count, name);
  require(in.guards.equal(x->dim(1), length), Status::kBadRequest,
          "there are {} features, but the model takes {}", x->dim(1).hint(), length.hint());
  return in.b.reshape(flat, {count, length});
}

Value* dot_products(Builder& b, Value* x, Value* vectors) {
  return b.matmul(x, b.transpose(vectors, {1, 0}));
}

/// Not as |x|² - 2 x·v + |v|², in which one large feature would swamp the others.
Expr squared_distances(Builder& b, Value* x, Value* vectors) {
  require(b.guards.equal(x->dim(1), vectors->dim(1)), Status::kBadRequest,
          "the rows of {} and {} differ in length", hints(x->shape), hints(vectors->shape));
  return fold_taps(b, Folding::kSum, {x->dim(0), vectors->dim(0)}, b.guards.fix(x->dim(1)),
                   [&](const Expr& feature) {
                     const Expr difference = lookup(x, {position(0), feature}) -
                                             lookup(vectors, {position(1), feature});
                     return difference * difference;
                   });
}

Value* linear_scores(Import& in, int64_t count) {
  Value* x = in.b.cast(feature_rows(in), kScore);
  Value* scores = dot_products(in.b, x, vectors_like(in, x, "coefficients", count));
  if (!optional_list(in, {"intercepts"})) return scores;
  return in.b.map(scores->shape, Expr(scores) + list_constant(in, "intercepts", kScore));
}

Results linear_regressor(Import& in) {
  return transformed(in, linear_scores(in, in.positive("targets", 1)));
}

Results linear_classifier(Import& in) {
  const Tensor labels = class_labels(in);
  const int64_t count = optional_list(in, {"intercepts"}).value_or(labels).count();
  Value* scores = linear_scores(in, count);
  if (count > 1 || labels.count() != 2)
    return std::vector{best_label(in, scores), transformed(in, scores)};
  const double total = post_transform(in) == PostTransform::kNone ? 1 : 0;
  return std::vector{best_label(in, both_classes(in.b, scores, 0)),
                     transformed(in, both_classes(in.b, scores, total))};
}

/// [rows, count]: the kernel of each row with each support vector.
Value* kernel_values(Import& in, int64_t count) {
  Value* x = in.b.cast(feature_rows(in), kWide);
  Value* vectors = vectors_like(in, x, "support_vectors", count);
  auto parameters = in.attribute<std::vector<double>>("kernel_params", std::vector<double>{});
  parameters.resize(3);
  const double gamma = parameters[0];
  const std::string kernel = in.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kernel == "RBF") return in.b.map(of(Fn::kExp, squared_distances(in.b, x, vectors) * -gamma));
  Value* dots = dot_products(in.b, x, vectors);
  if (kernel == "LINEAR") return dots;
  const Expr affine = Expr(dots) * gamma + parameters[1];
  return in.b.map(kernel == "POLY" ? power(affine, parameters[2]) : of(Fn::kTanh, affine));
}

/// `count` weighted sums of each row, plus the first of 'rho'.
Value* plain_scores(Import& in, Value* x, int64_t count) {
  const Expr sums = dot_products(in.b, x, vectors_like(in, x, "coefficients", count));
  return in.b.map(cast(sums + list(in, {"rho"}).double_at(0), kScore));
}

Results svm_regressor(Import& in) {
  Value* x = in.integer("n_supports", 0) > 0 ? kernel_values(in, in.positive("n_supports"))
                                             : in.b.cast(feature_rows(in), kWide);
  Value* scores = plain_scores(in, x, 1);
  if (!in.flag("one_class")) return transformed(in, scores);
  return select(0.0 < Expr(scores), literal(1, kScore), literal(-1, kScore));
}

/// A multi-class machine decides between each two classes, in this order.
std::vector<std::pair<int64_t, int64_t>> class_pairs(int64_t classes) {
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (int64_t first = 0; first < classes; ++first) {
    for (int64_t second = first + 1; second < classes; ++second) pairs.emplace_back(first, second);
  }
  return pairs;
}

/// [rows, pairs]: positive where the first class of the pair wins.
Value* pair_decisions(Import& in, const Dims& vectors_per_class) {
  Dims starts{0};
  for (const int64_t count : vectors_per_class) {
    expect(count >= 0 && count <= INT32_MAX, "a class cannot have {} vectors", count);
    starts.push_back(starts.back() + count);
  }
  const int64_t total = starts.back();
  const int64_t classes = std::ssize(vectors_per_class);
  // Each vector has a coefficient against every class but its own.
  const auto coefficients = in.attribute<std::vector<double>>("coefficients");
  expect(std::ssize(coefficients) == (classes - 1) * total &&
             list(in, {"rho"}).count() == classes * (classes - 1) / 2,
         "'coefficients' and 'rho' do not suit {} classes and {} vectors", classes, total);
  const auto pairs = class_pairs(classes);
  const Tensor weights(kWide, {std::ssize(pairs), total});
  for (auto* row = weights.data_as<double>(); const auto& [first, second] : pairs) {
    std::fill_n(row, total, 0.0);
    for (const auto& [own, against] : {std::pair(first, second - 1), std::pair(second, first)}) {
      std::copy_n(coefficients.begin() + against * total + starts[own], vectors_per_class[own],
                  row + starts[own]);
    }
    row += total;
  }
  Value* sums =
      dot_products(in.b, kernel_values(in, total), node_constant(in, "pair weights", weights));
  return in.b.map(Expr(sums) + list_constant(in, "rho", kWide));
}

Value* count_votes(Builder& b, Value* decisions, int64_t classes) {
  const Expr own = position(1);
  const Expr other = position(2);
  const Expr first = minimum(own, other);
  const Expr pair = first * (integer_literal(2 * classes - 3) - first) / 2.0 + maximum(own, other);
  const Expr first_wins = 0.0 < lookup(decisions, {position(0), pair - 1.0});
  const Expr wins = (!equals(own, other)) & equals(first_wins, own < other);
  Value* duels = b.map({decisions->dim(0), classes, classes}, cast(wins, DType::kInt32));
  return b.reduce({Folding::kSum}, duels, {2}, false);
}

/// Class probabilities from those of each pair: the second method of Wu, Lin and Weng (2004), which
/// minimises pᵀQp. It stops as early as LIBSVM does, whose results it is to reproduce.
std::vector<double> couple(const double* first_wins, int64_t classes) {
  std::vector q(classes, std::vector<double>(classes));
  for (const auto& [first, second] : class_pairs(classes)) {
    const double wins = *first_wins++;
    q[first][first] += (1 - wins) * (1 - wins);
    q[second][second] += wins * wins;
    q[first][second] = q[second][first] = -wins * (1 - wins);
  }
  const auto count = static_cast<double>(classes);
  std::vector p(classes, 1 / count);
  std::vector<double> slopes(classes);  // Qp
  const auto objective = [&] {
    return std::inner_product(p.begin(), p.end(), slopes.begin(), 0.0);
  };
  for (int64_t own = 0; own < classes; ++own)
    slopes[own] = std::inner_product(p.begin(), p.end(), q[own].begin(), 0.0);
  constexpr int kMostSweeps = 100;
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    const auto is_settled = [&, level = objective()](double slope) {
      return std::abs(slope - level) < 0.005 / count;
    };
    if (std::ranges::all_of(slopes, is_settled)) break;
    for (int64_t own = 0; own < classes; ++own) {
      const double step = (objective() - slopes[own]) / q[own][own];
      p[own] += step;
      for (int64_t other = 0; other < classes; ++other) {
        slopes[other] = (slopes[other] + step * q[own][other]) / (1 + step);
        p[other] /= 1 + step;
      }
    }
  }
  return p;
}

Value* class_probabilities(Import& in, Value* decisions, int64_t classes) {
  const Expr platt =
      Expr(decisions) * list_constant(in, "prob_a", kWide) + list_constant(in, "prob_b", kWide);
  Value* first_wins = in.b.map(decisions->shape, clamp(of(Fn::kSigmoid, -platt), 1e-7, 1 - 1e-7));
  const auto couple_rows = [classes](const std::vector<Tensor>& operands) {
    const Dims& shape = operands[0].shape();
    std::vector<double> all;
    for (int64_t row = 0; row < shape[0]; ++row) {
      std::ranges::copy(couple(operands[0].data_as<double>() + row * shape[1], classes),
                        std::back_inserter(all));
    }
    return std::vector{Tensor::from_doubles(kScore, {shape[0], classes}, all)};
  };
  return on_host(in, {first_wins}, {{kScore, {decisions->dim(0), classes}}}, couple_rows)[0];
}

Results svm_classifier(Import& in) {
  const int64_t classes = class_labels(in).count();
  const auto vectors_per_class = in.attribute<Dims>("vectors_per_class", Dims{});
  if (vectors_per_class.empty()) {
    Value* scores = plain_scores(in, in.b.cast(feature_rows(in), kWide), classes);
    return std::vector{best_label(in, scores), transformed(in, scores)};
  }
  expect(std::ssize(vectors_per_class) == classes, "'vectors_per_class' must have {} entries",
         classes);
  Value* decisions = pair_decisions(in, vectors_per_class);
  Value* scores = in.b.cast(decisions, kScore);
  if (optional_list(in, {"prob_a"})) {
    scores = class_probabilities(in, decisions, classes);
  } else if (classes == 2) {
    scores = both_classes(in.b, scores, 0);
  }
  return std::vector{best_label(in, count_votes(in.b, decisions, classes)),
                     transformed(in, scores)};
}

Results distances(Import& in) {
  const auto operand = [&](size_t index) { return in.b.cast(in.input_of_rank(index, 2), kWide); };
  const Expr squares = squared_distances(in.b, operand(0), operand(1));
  const bool takes_root = in.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean";
  return cast(takes_root ? of(Fn::kSqrt, squares) : squares, in.float_input(0)->dtype);
}

}  // namespace

OperatorTable ml_model_operators() {
  return {
      {"ai.onnx.ml.LinearClassifier", 1, 1, 1, linear_classifier},
      {"ai.onnx.ml.LinearRegressor", 1, 1, 1, linear_regressor},
      {"ai.onnx.ml.SVMClassifier", 1, 1, 1, svm_classifier},
      {"ai.onnx.ml.SVMRegressor", 1, 1, 1, svm_regressor},
      {"com.microsoft.CDist", 1, 2, 2, distances},
  };
}

}  // namespace reprise
