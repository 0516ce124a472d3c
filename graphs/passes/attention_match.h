#pragma once

#include "graphs/passes/rewriter.h"

namespace reprise {

/// Two GEMMs round a softmax, taken apart.
struct AttentionMatch {
  Attention attention;
  std::vector<Value*> inputs;  // as Attention takes them, but in the file's dtype
  std::vector<int> nodes;
  Value* sinks = nullptr;

  /// Replaces the second GEMM with `result`, which is laid out as Attention's.
  static void replace(Rewriter& r, const Op& gemm, Value* result);
};

/// `gemm` is the second of the two.
std::optional<AttentionMatch> match_attention(Builder& b, const Op& gemm);

}  // namespace reprise
