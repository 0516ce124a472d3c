#pragma once

#include "graphs/passes/rewriter.h"

namespace reprise {

/// A CachedAttention with its formulas as trees, for rules that change it.
struct CachedAttentionParts {
  CachedAttention attributes;
  std::vector<Value*> operands;  // the two tables, and any bias
  std::vector<Expr> elements;    // of the queries, the new keys and the new values
  Value* sinks = nullptr;
  std::vector<Expr> summands{2, literal(0, DType::kFloat32)};  // of the queries and the keys

  static CachedAttentionParts of(const Op& op);
  Value* build(Builder& b) const;
};

/// CachedAttention::window for this bias, where each query has appended its own key.
int64_t sliding_window(Builder& b, Value* bias);

}  // namespace reprise
