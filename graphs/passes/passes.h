// The rewrites. Each is an equality over the reals, and may round less than the file does, never
// more.
#pragma once

#include "graphs/passes/precision.h"
#include "graphs/passes/rewriter.h"
#include "ops/ir/lowering_log.h"

namespace reprise {

class Float16Range;

struct PassOptions {
  bool fuse = true;
  bool verify = false;  // the op list, after each pass
  Precision precision = Precision::kFloat32;
  std::set<int> float32_nodes;  // that `precision` leaves alone
  LoweringLog* log = nullptr;
  Float16Range* range = nullptr;  // needed for the precision float16
  bool finishes = true;  // generation batches its steps first, and packing leaves out tokens

  /// What a GEMM of `dtype` is computed in, if it covers these nodes.
  DType gemm_dtype(DType dtype, const std::vector<int>& nodes) const;
  bool keeps(const std::vector<int>& nodes) const;
  /// Rounds a GEMM's operands to `dtype`. Returns false if a constant among them is too large
  /// for it. Any other operand is checked as it is rounded.
  bool round_operands(Builder& b, std::span<Value*> operands, DType dtype) const;
};

void run_passes(Graph& graph, const PassOptions& options);
/// The last of those passes, which depend on the number of rows or add results to ops.
void finish_passes(Graph& graph, const PassOptions& options);
/// The first of those passes, after which an attention can be matched.
void prepare_patterns(Graph& graph, const PassOptions& options);

// ---- Rules, in the order of their first use ----

/// atan2, as PyTorch's exporters write it out. Theirs is wrong where an operand is zero, so this is
/// no equality: it gives the angle that the model was trained with, even without fusion.
void recognise_atan2(Rewriter& r, const Op& op);
/// Maps that read no tensor, such as ranges and sizes, move into their readers.
void inline_generators(Rewriter& r, const Op& op);
/// LayerNorm and RmsNorm, as exporters write them out.
void recognise_norm(Rewriter& r, const Op& op);
/// Softmax and its logarithm, as JAX and TensorFlow write them out, or of x - max(x).
void recognise_softmax(Rewriter& r, const Op& op);
/// Two GEMMs round a softmax.
void recognise_attention(Rewriter& r, const Op& op, const PassOptions& options);
/// A cached attention loses a bias that hides nothing, or only the keys after each query.
void recognise_causal_mask(Rewriter& r, const Op& op);
/// A GEMM with a K of 1, such as RoPE's angles, is a map.
void spread_outer_product(Rewriter& r, const Op& op);
/// A GEMM of one-hot rows is a lookup.
void recognise_one_hot(Rewriter& r, const Op& op);
/// Zeros round a convolution's input, as many at each end, are its own padding.
void fold_padding(Rewriter& r, const Op& op);
/// Codes that are dequantised and quantised again by the same steps are themselves, and a max pool
/// that is only quantised takes codes.
void keep_codes(Rewriter& r, const Op& op);
/// A GEMM or convolution of dequantised operands multiplies their codes.
void multiply_codes(Rewriter& r, const Op& op, const PassOptions& options);
/// Other dequantised weights of float16 stay packed.
void pack_weights(Rewriter& r, const Op& op);
/// Rounds the operands of float32 GEMMs, as the user asked.
void lower_precision(Rewriter& r, const Op& op, const PassOptions& options);
/// A map of a transposed or reshaped result moves above the view, to meet what made the result.
void sink_views(Rewriter& r, const Op& op);
/// Any other map, such as a concatenation, is stored with the innermost axis of what it reads.
void follow_layout(Rewriter& r, const Op& op);
/// A map moves into the GEMM or norm whose result only it reads.
void fuse_epilogue(Rewriter& r, const Op& op);
/// A table is read at one place along each axis on which it does not vary.
void narrow_lookups(Rewriter& r, const Op& op);
/// A map is computed once along each axis on which it does not vary.
void narrow_map(Rewriter& r, const Op& op);
/// A map moves into the only map that reads it.
void fuse_maps(Rewriter& r, const Op& op);
/// So does a short one that is read as a table.
void fuse_tables(Rewriter& r, const Op& op);
/// A norm whose long rows lie across memory, as InstanceNorm's do after a convolution, becomes a
/// reduction and a map, which keep to that layout.
void split_strided_norm(Rewriter& r, const Op& op);
/// A float that is only widened and narrowed again is itself.
void drop_round_trip(Rewriter& r, const Op& op);
/// Under a lower precision, a GEMM's epilogue reads a residual as it was rounded for another GEMM,
/// if nothing else needs it in float32.
bool share_rounded_operands(Graph& graph, DType lowered);
/// A result that is only read narrowed, such as Q, K and V in one tensor, is stored that way.
bool narrow_at_source(Graph& graph);
/// A map that is read many times, always across memory, as RoPE's tables may be, is turned round.
bool turn_for_readers(Graph& graph);
/// Attention loses a bias that is known to be zero.
void drop_zero_bias(Rewriter& r, const Op& op);
/// x (1 + erf(x / √2)) / 2, with its factors in any order.
void recognise_gelu(Rewriter& r, const Op& op);
/// A dequantised value that only formulas read is stored as its codes.
bool store_codes(Graph& graph);
/// A quantised epilogue loses casts that change nothing, and multiplies by its scale's reciprocal.
void simplify_quantised(Rewriter& r, const Op& op);
/// A scale for each channel, such as BatchNorm's, moves into float32 convolution weights.
void fold_conv_scale(Rewriter& r, const Op& op);
/// Two GEMMs of one input, of which one's epilogue reads the other, as in SwiGLU, become one gated
/// GEMM.
void fuse_gated_gemms(Rewriter& r, const Op& op);
/// A GEMM with no bias gets one of zeros if a sibling has a bias, so that the two can merge.
bool bias_like_siblings(Graph& graph);
/// GEMMs of one input with several weights, such as Q, K and V, become one.
bool merge_sibling_gemms(Graph& graph);
/// The maps that make a cached attention's queries, keys and values move into it.
void fuse_heads(Rewriter& r, const Op& op);
/// So does an RmsNorm of each head of its queries or keys.
void fuse_head_norms(Rewriter& r, const Op& op);
/// Convolutions of one input with one geometry become one, even if their epilogues differ.
bool merge_sibling_convolutions(Graph& graph);
/// A pointwise convolution is a GEMM, one with few channels gets more, and a depthwise one has its
/// weights turned.
void reshape_conv(Rewriter& r, const Op& op);
/// A GEMM's weights of 8 or 16 bits get zeros up to multiples of eight, which tensor maps need.
void pad_gemm(Rewriter& r, const Op& op);
/// A map, such as a residual sum, moves into the norm that reads it.
void fuse_prologue(Rewriter& r, const Op& op);
/// Once no norm can gain a second result, its epilogue may read any tensor, such as a residual.
void fuse_last_epilogues(Rewriter& r, const Op& op);
/// A map is computed again by each of its readers, where that is less work than a launch.
bool recompute_small_maps(Graph& graph);
/// A reduction over several axes takes them in the order in which they lie, to save a copy.
void reduce_in_memory_order(Rewriter& r, const Op& op);
/// A map writes the layout that its reader needs, in place of a copy after it.
bool fuse_copies(Graph& graph);
/// A long reduction with few results, such as a global pool, takes two steps, to fill the card.
void split_long_reduction(Rewriter& r, const Op& op);
/// A GEMM of a few rows with weights is a GEMV, which also takes over the norm before it.
void form_gemv(Rewriter& r, const Op& op);
/// Under the precision fp8, quantises a large GEMM's weights, and its rows unless it is a GEMV.
void lower_to_float8(Rewriter& r, const Op& op, const PassOptions& options);
/// A map that quantises a result with other readers becomes the copy of the op that makes that.
void fuse_quantised_copy(Rewriter& r, const Op& op);
/// The range over which a whole tensor is quantised comes from the op that makes that tensor.
void find_range_at_source(Rewriter& r, const Op& op);

}  // namespace reprise
