// The tree ensembles of ai.onnx.ml. The host walks the trees, and the device finishes the scores.
#include <algorithm>
#include <future>

#include "loaders/onnx/compose/forest.h"
#include "loaders/onnx/compose/host.h"
#include "loaders/onnx/compose/scores.h"
#include "loaders/onnx/compose/tables.h"
#include "loaders/onnx/operator_table.h"

namespace reprise {
namespace {

Forest read_forest(const NodeReader& in, int64_t targets) { return {in, targets}; }

int64_t target_count(const NodeReader& in) {
  return in.node.op_type.ends_with("Classifier") ? class_labels(in).count()
                                                 : in.positive("n_targets", 1);
}

void check_forest(const NodeReader& in) { read_forest(in, target_count(in)); }

/// Float64 [rows, targets].
Value* votes(Import& in) {
  Value* x = feature_rows(in);
  const int64_t targets = target_count(in);
  // Deferred, because lowering also comes by here on its way to each later stage.
  const std::shared_future<Forest> forest =
      std::async(std::launch::deferred, read_forest, NodeReader(in.node), targets);
  return on_host(in, {x}, {{DType::kFloat64, {x->dim(0), targets}}},
                 [forest](const std::vector<Tensor>& operands) {
                   return std::vector{forest.get().scores(operands[0])};
                 })[0];
}

/// `scores` are the targets from `first` on. A single base value is for them all.
Value* with_base_values(Import& in, Value* scores, int64_t first = 0) {
  if (const auto given = optional_list(in, {"base_values_as_tensor", "base_values"})) {
    Value* bases = node_constant(in, "base values", *given);
    if (given->count() > 1) {
      expect(given->count() == target_count(in), "there are {} base values for {} targets",
             given->count(), target_count(in));
      bases = in.b.slice(bases, 0, first, scores->dim(1));
    }
    scores = in.b.map(Expr(scores) + cast(bases, scores->dtype));
  }
  return in.b.cast(scores, DType::kFloat32);
}

Results ensemble(Import& in) {
  return transformed(in, in.b.cast(votes(in), in.float_input(0)->dtype));
}

Results regressor(Import& in) { return transformed(in, with_base_values(in, votes(in))); }

/// Whether the one score of a binary classifier is a probability, rather than a margin. The file
/// does not say, so this goes by what converters write.
bool votes_are_probabilities(const NodeReader& in) {
  if (post_transform(in) != PostTransform::kNone) return false;
  const Tensor weights = list(in, {"class_weights_as_tensor", "class_weights"});
  for (int64_t index = 0, count = weights.count(); index < count; ++index) {
    if (weights.double_at(index) < 0) return false;
  }
  return true;
}

Results classifier(Import& in) {
  const auto ids = in.attribute<Dims>("class_ids");
  Value* scores = votes(in);
  // With two classes, the leaves often score only the positive one, under either id.
  if (target_count(in) == 2 && !ids.empty() && std::ranges::count(ids, ids[0]) == std::ssize(ids)) {
    Value* positive = with_base_values(in, in.b.slice(scores, 1, ids[0], 1), ids[0]);
    scores = both_classes(in.b, positive, votes_are_probabilities(in) ? 1 : 0);
  } else {
    scores = with_base_values(in, scores);
  }
  return std::vector{best_label(in, scores), transformed(in, scores)};
}

}  // namespace

OperatorTable ml_tree_operators() {
  return {
      {"ai.onnx.ml.TreeEnsemble", 5, 1, 1, ensemble, check_forest},
      {"ai.onnx.ml.TreeEnsembleClassifier", 1, 1, 1, classifier, check_forest},
      {"ai.onnx.ml.TreeEnsembleRegressor", 1, 1, 1, regressor, check_forest},
  };
}

}  // namespace reprise
