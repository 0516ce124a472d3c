// What an operator's importer works with.
#pragma once

#include "loaders/onnx/node_reader.h"
#include "ops/ir/builder.h"
#include "ops/ir/evaluator.h"

namespace reprise {

/// A sequence of tensors. It exists only while a model is being lowered.
struct Sequence {
  std::vector<Value*> items;
  bool holds_maps = false;  // the items are then all maps' keys, and a row of values for each map
};

/// An optional that is empty. One that is not is simply its value.
struct Nothing {};

/// What a name of the file stands for.
using Binding = std::variant<Value*, Sequence, Nothing>;

/// What an importer returns: its outputs in order, or an expression to map.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Value* value) : values{value} {}
  Results(const std::vector<Value*>& values) : values(values.begin(), values.end()) {}
  Results(std::vector<Binding> values) : values(std::move(values)) {}
  Results(Expr element) : element(std::move(element)) {}
  Results(Sequence sequence) { values.emplace_back(std::move(sequence)); }  // a list would copy
  // NOLINTEND(google-explicit-constructor)

  std::vector<Binding> values;
  std::optional<Expr> element;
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
  Value* optional_input(size_t index) const;
  /// An input as the leaf of an expression.
  Expr operator[](size_t index) const { return input(index); }

  /// An input that decides a shape: as expressions, or as numbers that are then guarded.
  Shape sizes(size_t index) const { return evaluator.sizes(input(index)); }
  Size size(size_t index) const;
  double number(size_t index) const;
  /// A count that the device finds, such as Compact's. `held` are the values that wait for it.
  Size read_count(Value* count, const std::vector<Value*>& held) const;
  /// A list that was an attribute before it became the input `index`. Nothing if neither is given.
  std::optional<Shape> sizes_or_attribute(size_t index, std::string_view name) const;

  /// The attribute 'axis', or the attribute 'axes' with every axis as its default.
  int axis(int rank, int64_t fallback) const;
  std::vector<int> axes(int rank) const;
  /// `size` / `parts`. Fails, naming what is counted, if there is a remainder.
  Size divided(const Size& size, const Size& parts, std::string_view what) const;
  /// Fixes the length of a recurrence that is unrolled. Fails with kUnsupported if it is too long.
  int64_t unrolled_steps(const Size& length) const;
  /// For a subgraph that takes and gives only tensors.
  std::vector<Value*> lower_subgraph(const OnnxGraph& graph,
                                     const std::vector<Value*>& arguments) const;

  Builder& b;
  Guards& guards;
  Evaluator& evaluator;
  std::vector<Binding> bindings;  // the inputs, of any kind; a null tensor where left out
  /// The first input of an operator that takes a sequence there. It is not among the bindings.
  const Sequence* sequence = nullptr;
  /// That sequence, to be changed. Its last reader gets it with no copy, so call this only when
  /// nothing more can end a stage.
  std::function<Sequence()> take_sequence;
  /// Lowers a subgraph of the node on these arguments, and gives its outputs.
  std::function<std::vector<Binding>(const OnnxGraph&, const std::vector<Binding>&)> lower_body;
  /// The key of the node's random numbers, from its seed if it has one.
  std::function<Value*(std::optional<double> seed)> random_key;
  std::vector<Value*> inputs;  // null where left out, or not a tensor
};

/// Fails with kUnsupported unless they are all tensors.
std::vector<Value*> as_tensors(std::span<const Binding> bindings);
/// All the tensors in them.
std::vector<Value*> tensors_in(std::span<const Binding> bindings);

/// Counts a negative axis from the end. Fails if it is out of range.
int checked_axis(int64_t axis, int rank);
std::vector<int> checked_axes(const Dims& axes, int rank);
/// For an operator that takes its axes as a set, to which one that is named twice adds nothing.
std::vector<int> axis_set(const Dims& axes, int rank);
/// The axes from `first` up to, but without, `end`.
std::vector<int> axis_range(int first, int end);

}  // namespace reprise
