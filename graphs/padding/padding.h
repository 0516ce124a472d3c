// Batches of texts are padded to one length, and an input of ones and zeros, the padding mask,
// hides the padding from attention. docs/shapes.md says what is done about that.
#pragma once

#include "ops/ir/graph.h"

namespace reprise {

/// Gives zeros for the padded rows of each output that has a row for each token. Returns whether it
/// found a padding mask.
bool zero_padded_rows(Graph& graph);

/// A fused op list that takes only a span of each sequence, through two more inputs of int32.
/// Spans [B, 3] gives each one's first packed row, first position and length. Tokens [2, T] gives
/// each packed row's sequence, and then its position.
///
/// The mask must hold only ones and zeros, and a span all the ones of its sequence. A sequence with
/// none must be whole.
struct TokenPacking {
  int mask_port;
  /// The list reads each sequence's first or last position. Where that is padded, the sequence must
  /// be whole too.
  bool reads_first = false, reads_last = false;
};

/// Nothing unless it can prove that no output depends on the padded rows; the graph is then spoilt.
/// The new inputs follow `port_count` others, and their dimensions `symbol_count` others.
std::optional<TokenPacking> pack_tokens(Graph& graph, int port_count, int symbol_count);

}  // namespace reprise
