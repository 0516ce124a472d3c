#pragma once

#include <unordered_map>

#include "ops/ir/graph.h"

namespace reprise {

class Stages;

/// Finds what a value holds while a model is being lowered, for operands that decide shapes.
class Evaluator {
 public:
  /// Gives the values of a model input in the request at hand, and sees to it that they are
  /// guarded.
  using InputReader = std::function<Tensor(int port)>;

  Evaluator(Graph& graph, InputReader read_input, Stages& stages)
      : stages(stages), graph_(graph), read_input_(std::move(read_input)) {}

  /// The elements as expressions, if `value` is a small tensor of integers or booleans that follows
  /// from sizes and constants alone.
  const std::optional<Shape>& try_sizes(Value* value);
  /// The elements of an integer tensor, as expressions where they can be. Those that depend on data
  /// end a stage, and are new symbols.
  Shape sizes(Value* value);
  /// The value itself, which every request must then share.
  Tensor tensor(Value* value);
  /// Whether sizes() would end a stage, or would need to for the integers made from `value`.
  bool depends_on_data(Value* value);

  Stages& stages;

 private:
  bool follows_shape_inputs(Value* value, int64_t most_elements, bool by_floats);
  std::vector<Value*> first_unknowns(Value* value);
  bool is_worth_computing(Value* value);
  Tensor compute(Value* value);
  std::optional<Shape> derive(Value* value);
  std::optional<Shape> derive_view(Value* value);
  std::optional<Size> derive_term(const Op& map, const Formula::Term& term, int64_t element);

  Graph& graph_;
  InputReader read_input_;
  std::unordered_map<const Value*, std::optional<Shape>> known_;
  int64_t spare_ops_ = 1 << 14;
};

}  // namespace reprise
