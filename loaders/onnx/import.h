// What an operator's importer works with.
#pragma once

#include "loaders/onnx/node_reader.h"
#include "ops/builder.h"
#include "ops/evaluator.h"

namespace reprise {

/// A sequence of tensors. It exists only while a model is being lowered.
struct Sequence {
  std::vector<Value*> items;
};

/// What an importer returns: its outputs in order, an expression to map, or a sequence.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Value* value) : values{value} {}
  Results(std::vector<Value*> values) : values(std::move(values)) {}
  Results(Expr element) : element(std::move(element)) {}
  Results(Sequence sequence) : sequence(std::move(sequence)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Value*> values;
  std::optional<Expr> element;
  std::optional<Sequence> sequence;
};

/// One node being lowered.
class Import : public NodeReader {
 public:
  Import(Builder& builder, Evaluator& evaluator, const Node& node)
      : NodeReader(node), b(builder), guards(builder.guards), evaluator(evaluator) {}

  /// These fail if the input is left out, or is not as described.
  Value* input(size_t index) const;
  Value* input_of_rank(size_t index, int rank) const;
  Value* input_of_shape(size_t index, const Shape& shape) const;
  Value* float_input(size_t index) const;
  /// An input with one element, as a scalar.
  Value* scalar(size_t index) const;
  Value* optional_input(size_t index) const {
    return index < inputs.size() ? inputs[index] : nullptr;
  }
  /// An input as the leaf of an expression.
  Expr operator[](size_t index) const { return input(index); }

  /// An input that decides a shape: as expressions, or as numbers that are then guarded.
  Shape sizes(size_t index) const { return evaluator.sizes(input(index)); }
  Size size(size_t index) const;
  double number(size_t index) const;
  /// A list that was an attribute before it became the input `index`. Nothing if neither is given.
  std::optional<Shape> sizes_or_attribute(size_t index, std::string_view name) const;

  /// The attribute 'axis', or the attribute 'axes' with every axis as its default.
  int axis(int rank, int64_t fallback) const;
  std::vector<int> axes(int rank) const;
  /// `size` / `parts`. Fails, naming what is counted, if there is a remainder.
  Size divided(const Size& size, const Size& parts, std::string_view what) const;
  /// Fixes the length of a recurrence that is unrolled. Fails with kUnsupported if it is too long.
  int64_t unrolled_steps(const Size& length) const;

  Builder& b;
  Guards& guards;
  Evaluator& evaluator;
  std::vector<Value*> inputs;  // null where left out
  Sequence sequence;           // the first input, for an operator that takes a sequence there
  /// Lowers a subgraph of the node on these arguments, and gives its outputs.
  std::function<std::vector<Value*>(const OnnxGraph&, const std::vector<Value*>&)> lower_subgraph;
};

/// Counts a negative axis from the end. Fails if it is out of range.
int checked_axis(int64_t axis, int rank);
std::vector<int> checked_axes(const Dims& axes, int rank);
/// The axes from `first` up to, but without, `end`.
std::vector<int> axis_range(int first, int end);

}  // namespace reprise
