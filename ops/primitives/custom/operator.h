// Operators that the host program defines.
#pragma once

#include <map>

#include "ops/ir/graph.h"

namespace reprise {

using CustomAttribute = std::variant<int64_t, double, std::string, Dims, std::vector<double>>;
using CustomAttributes = std::map<std::string, CustomAttribute, std::less<>>;

/// One node of a model, as the host program's functions see it. Its tensors are dense.
struct CustomCall {
  struct Argument {
    DType dtype;
    Dims shape;
    std::byte* data = nullptr;
  };
  const CustomAttributes& attributes;
  std::vector<Argument> inputs, outputs;
  int gpu = -1;            // the ordinal, for the `cuda` function
  void* stream = nullptr;  // which is being captured
};

struct CustomOperator {
  using Function = std::function<void(CustomCall&)>;

  std::string name;  // with its domain in front
  /// Adds the outputs. Nothing has data yet.
  Function shape;
  /// Either may be empty.
  Function cpu, cuda;
};

/// What a Custom op holds. The shape function sees numbers, so all its sizes are fixed.
struct CustomNode {
  const CustomOperator& definition;
  CustomAttributes attributes;
  std::vector<Type> results;
};

/// For the life of the process, since a model may be lowered again at any time. Thread-safe.
void register_custom_operator(CustomOperator definition);
/// Null if there is none.
const CustomOperator* find_custom_operator(const std::string& name);

}  // namespace reprise
