#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ops/ir/builder.h"

namespace reprise {

/// A builder that can also replace values, and keeps their use counts exact while it does.
class Rewriter : public Builder {
 public:
  /// Sees each live op in order, its inputs already rewritten. What it builds but does not pass to
  /// replace() is simply never live.
  using Rule = std::function<void(Rewriter&, const Op&)>;

  /// A graph's live ops, whose values' uses have been counted. It holds until the graph changes.
  struct Census {
    explicit Census(Graph& graph);

    std::vector<Op*> ops;
    std::vector<bool> is_live;  // by the id of an op's first result
  };

  /// One sweep. Returns whether anything was replaced.
  static bool sweep(Graph& graph, const Rule& rule, const Census& census);
  static bool sweep(Graph& graph, const Rule& rule) { return sweep(graph, rule, Census(graph)); }

  /// Everything that reads `old` will read `replacement`.
  void replace(Value* old, Value* replacement);
  void replace(const Op& op, Value* replacement) { replace(op.outputs[0], replacement); }
  /// What stands for `value` now. Only ops that the sweep has not reached hold stale values.
  Value* current(Value* value) const;

 private:
  using Builder::Builder;
  void retain(Value* value, int uses);
  std::vector<int> release(Op* op);
  bool is_live(const Op& op) const;
  void set_live(const Op& op, bool live);

  std::vector<Op*> born_;  // those that became live during the sweep
  std::vector<bool> live_;
  std::vector<Value*> replacements_;  // by id: a hash table would be most of a sweep's time
};

/// The formula of a map as a tree.
inline Expr expr_of(const Op& map) { return to_expr(map.as<Map>()->formula, map.inputs); }
/// The epilogue of an op as a tree.
inline Expr epilogue_expr(const Op& op) { return to_expr(*epilogue_of(op.attributes), op.inputs); }
/// An op like `op` with another epilogue. `operands` are its own, if they change too.
std::vector<Value*> with_epilogue(Builder& b, const Op& op, const Expr& epilogue,
                                  std::vector<Value*> operands = {});

}  // namespace reprise
