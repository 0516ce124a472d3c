// Turns a decoder's op list for one sequence into the list that generation runs. Each function
// fails with kUnsupported, and says why, where the model does not allow it.
#pragma once

#include <map>

#include "graphs/passes/passes.h"

namespace reprise {

/// One layer's keys or values, as a block of the KV cache holds them.
struct KvLayout {
  std::string name;
  bool is_cross;
  DType dtype;
  int64_t kv_heads, head_size;  // under GQA, several query heads share each KV head
  /// Values that are narrower than their keys are padded with zeros.
  int64_t padded_size;
  /// If not 0, its blocks are kept only while so many of the latest positions need them.
  int64_t window = 0;
  int64_t offset = 0;  // in bytes

  int64_t bytes() const {
    return kv_heads * CachedAttention::kBlockTokens * padded_size * size_of(dtype);
  }
};

/// Keys or values that the file hands from step to step.
struct KvTensor {
  KvLayout layout;
  /// [1, KV heads, length, head size]. A first step may have no past, and a cache that does not
  /// grow has no present.
  Value* past;
  Value* present;
  Value *block_table, *sequence_table;  // as CachedAttention takes them
};

/// Makes each attention to a KV cache a CachedAttention, after which nothing reads a past. Gives
/// the sliding window in which each cache is read, or 0.
Dims attend_in_place(Graph& graph, const std::vector<KvTensor>& caches, const PassOptions& options);

/// The last entry of `axis`, from no more work than it needs. The KV cache is still written whole.
Value* last_position(Builder& b, Value* value, int axis);

/// A small result that needs every attention, and so fills the KV cache with no work on logits.
Value* after_attentions(Graph& graph);

/// Keeps the residual stream of a fused list in float32. A deep decoder's logits lose more to its
/// roundings than to any others.
void widen_residuals(Graph& graph);

/// What differs between the sequences of a batch.
struct BatchInputs {
  Size rows;
  /// For an input, the same with a leading axis of rows. All rows share any other input.
  std::map<const Value*, Value*> by_row;
  /// For a symbol, the sequence table whose lengths it stands for. With none, all rows have the
  /// same sizes.
  std::map<int, Value*> lengths;
  /// As in CachedAttention.
  bool chains = false;
};

/// Gives every value a leading axis of rows, each of which computes what the list did, with its own
/// lengths. A shape keeps its symbols, which must then be at least each row's: a row's elements
/// beyond its own length are never used.
void batch_sequences(Graph& graph, const BatchInputs& inputs);

}  // namespace reprise
