// The parts that the attention operators share. Tensors here are [batch, heads, length, size].
#pragma once

#include "loaders/onnx/import.h"

namespace reprise {

/// From and to [batch, length, heads × size].
Value* split_heads(Import& in, Value* x, int64_t heads);
Value* merge_heads(Builder& b, Value* x);
/// Repeats each head in place, until there are this many.
Value* repeat_heads(Import& in, Value* x, const Size& heads);

/// Each stage of an attention. Those that no output reads cost nothing.
struct Attended {
  Value* scores;
  Value* capped;
  Value* masked;
  Value* weights;
  Value* result;
};

struct AttentionForm {
  std::optional<double> scale;  // 1 / sqrt(size) by default
  double softcap = 0;
  /// Gives the masked scores, which are [batch, heads, queries, keys].
  std::function<Expr(Expr scores)> mask;
  std::optional<DType> softmax_dtype;
  /// If given, [heads]: the score of one more key, which has no value.
  Value* sinks = nullptr;
  /// If given, its result takes the place of the softmax's.
  std::function<Value*(Value* weights)> reweigh;
};

/// With the attribute 'scale', as ONNX Runtime's operators take it: 0 is the default.
AttentionForm scaled_form(const Import& in);

/// The keys and values may have fewer heads (GQA). A query that sees no key gives zeros.
Attended attend(Import& in, Value* q, Value* k, Value* v, const AttentionForm& form);
/// The scores, with minus infinity where the key is not visible.
Expr only_visible(const Expr& visible, const Expr& scores);
/// Query i sees the keys up to i + offset.
Expr causal(const Expr& offset);
/// Which keys the input `index` lets through. It holds each sample's end, its ends and then its
/// starts, or a flag for each key or for each query and key.
Expr visible_keys(Import& in, size_t index, const Value* q, const Value* k);

/// RoPE: turns the first pairs of each head. `cos` and `sin` are [batch or 1, length, pairs].
Value* rotate(Import& in, Value* x, Value* cos, Value* sin, bool interleaved);
/// The rows of a [positions, pairs] table at `ids`, which are [batch or 1, length].
Value* rows_at(Builder& b, Value* table, Value* ids);

}  // namespace reprise
