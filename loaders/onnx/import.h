// What an operator's importer works with.
#pragma once

#include "loaders/onnx/model.h"
#include "ops/builder.h"
#include "ops/evaluator.h"
#include "runtime/error.h"

namespace reprise {

/// What an importer returns: its outputs in order, or an expression to map.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor)
  Results(Value* value) : values{value} {}
  Results(std::vector<Value*> values) : values(std::move(values)) {}
  Results(Expr element) : element(std::move(element)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Value*> values;
  std::optional<Expr> element;
};

/// One node being lowered.
class Import {
 public:
  Import(Builder& builder, Evaluator& evaluator, const Node& node, std::vector<Value*> inputs)
      : b(builder),
        guards(builder.guards),
        evaluator(evaluator),
        node(node),
        inputs(std::move(inputs)) {}

  /// Fails if the input is left out.
  Value* input(size_t index) const;
  Value* optional_input(size_t index) const {
    return index < inputs.size() ? inputs[index] : nullptr;
  }
  /// An input as the leaf of an expression.
  Expr operator[](size_t index) const { return input(index); }
  bool wants_output(size_t index) const {
    return index < node.outputs.size() && !node.outputs[index].empty();
  }

  /// An input that decides a shape: as expressions, or as numbers that are then guarded.
  Shape sizes(size_t index) const { return evaluator.sizes(input(index)); }
  Size size(size_t index) const;
  double number(size_t index) const;
  /// A list that was an attribute before it became the input `index`. Nothing if neither is given.
  std::optional<Shape> sizes_or_attribute(size_t index, std::string_view name) const;

  bool has(std::string_view name) const { return node.attributes.contains(name); }
  /// Fails if the attribute is of another type, or is missing with no fallback.
  template <class T>
  T attribute(std::string_view name, std::optional<T> fallback = {}) const {
    const auto found = node.attributes.find(name);
    if (found == node.attributes.end()) {
      if (!fallback) fail(Status::kInvalidModel, "the attribute '{}' is missing", name);
      return *fallback;
    }
    const T* value = std::get_if<T>(&found->second);
    if (value == nullptr)
      fail(Status::kInvalidModel, "the attribute '{}' is of the wrong type", name);
    return *value;
  }
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {}) const {
    return attribute(name, fallback);
  }
  double real(std::string_view name, std::optional<double> fallback = {}) const {
    return attribute(name, fallback);
  }
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  /// One of `choices`; the first is the default.
  std::string choice(std::string_view name, const std::vector<std::string>& choices) const;

  Builder& b;
  Guards& guards;
  Evaluator& evaluator;
  const Node& node;
  const std::vector<Value*> inputs;  // null where left out
};

/// Counts a negative axis from the end. Fails if it is out of range.
int checked_axis(int64_t axis, int rank);
std::vector<int> checked_axes(const Dims& axes, int rank);

/// Fails with kInvalidModel unless `condition` holds.
template <class... Args>
void expect(bool condition, std::string_view pattern, const Args&... arguments) {
  require(condition, Status::kInvalidModel, pattern, arguments...);
}

}  // namespace reprise
