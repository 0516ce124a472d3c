// Concatenation without a copy: the ops that make the parts store them straight into the result.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ops/ir/program.h"
#include "ops/primitives/view/layout.h"

namespace reprise {

class Concatenations {
 public:
  /// A concatenation that needs no step of its own, or a smaller one.
  struct Dissolved {
    std::optional<Op> rest;  // a map for the one part that no other op stores
    Layout rest_layout;
  };

  Concatenations() = default;
  /// Only the ops in `eligible`, which are in order, may be dissolved or store into another's
  /// result.
  Concatenations(std::span<Value* const> outputs, std::span<const Op* const> eligible);

  /// As trace(), but the base is the outermost concatenation that the value lies in, if any.
  Layout layout_of(Value* value) const;
  /// Null if the op runs as it is.
  const Dissolved* dissolved(const Op& op) const;

 private:
  struct Part;
  struct Read {
    const Op* op;
    size_t slot;
  };

  void try_to_dissolve(const Op& op);
  std::optional<Layout> home_for(const Part& part, const Layout& block, const Op& whole) const;

  std::unordered_set<const Value*> movable_;
  std::unordered_map<const Value*, std::vector<Read>> reads_;  // through any views
  std::unordered_map<const Value*, Layout> homes_;
  std::unordered_map<const Op*, Dissolved> dissolved_;
};

}  // namespace reprise
