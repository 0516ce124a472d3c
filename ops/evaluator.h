#pragma once

#include <unordered_map>

#include "ops/graph.h"

namespace reprise {

/// Finds what a value holds while a model is being lowered, for operands that decide shapes.
class Evaluator {
 public:
  /// Gives the values of a model input in the request at hand, and sees to it that they are
  /// guarded.
  using InputReader = std::function<Tensor(int port)>;

  Evaluator(Graph& graph, InputReader read_input)
      : graph_(graph), read_input_(std::move(read_input)) {}

  /// The elements as expressions, if `value` is a small tensor of integers or booleans that follows
  /// from sizes and constants alone.
  const std::optional<Shape>& try_sizes(Value* value);
  /// The elements of an integer tensor, as expressions where they can be.
  Shape sizes(Value* value);
  /// Computes the value on the CPU. Every size and input that it depends on is then fixed.
  Tensor tensor(Value* value);

 private:
  std::optional<Shape> derive(Value* value);
  std::optional<Shape> derive_view(Value* value);
  std::optional<Size> derive_term(const Op& map, const Formula::Term& term, int64_t element);

  Graph& graph_;
  InputReader read_input_;
  std::unordered_map<const Value*, std::optional<Shape>> known_;
};

}  // namespace reprise
