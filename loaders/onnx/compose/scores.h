// What the models of ai.onnx.ml share: rows of features go in, and scores come out.
#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// The first input as [rows, features]. A vector is one row.
Value* feature_rows(Import& in);

/// In the order of TreeEnsemble's numbers.
enum class PostTransform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };
/// The attribute 'post_transform', as a name or a number.
PostTransform post_transform(const NodeReader& in);
/// Applies that attribute to [rows, scores].
Value* transformed(Import& in, Value* scores);

/// A classifier's labels, as a vector of integers or strings.
Tensor class_labels(const NodeReader& in);
/// From the positive class's scores [rows, 1] to [total - score, score].
Value* both_classes(Builder& b, Value* scores, double total);
/// For each row, the label of the first of its greatest `ranks`.
Value* best_label(Import& in, Value* ranks);

}  // namespace reprise
