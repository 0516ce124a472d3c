#pragma once

#include "engine/generation/stepper.h"
#include "graphs/decoding/rewrites.h"

namespace reprise {

/// The symbols of a compiled decoder, in order.
struct DecoderSizes {
  int64_t past, count, source;  // positions
  int64_t prompts = 1;

  static DecoderSizes of(const Dims& symbols) {
    return {symbols[0], symbols[1], symbols[2], symbols[3]};
  }
  Dims symbols() const { return {past, count, source, prompts}; }
};

/// The inputs of a compiled decoder. Its first output is the logits of each row's last position,
/// and the others are the results of storing its recurrent states.
enum DecoderInput {
  kTokensInput,
  kSequenceTableInput,  // for each row, its first block and its past
  kSourceTableInput,    // the same for the cross-attention caches
  kStatesInput,         // the encoder's, in a first step
  kSourceMaskInput,
  kBlockTableInput,
  kWindowTableInput,  // the same positions' blocks for the layers with a sliding window
};

/// Fails with kUnsupported unless the decoder has caches, and each holds keys, values or a
/// recurrent state.
/// `windows` is empty, or has each layout's.
std::vector<KvLayout> kv_layouts(const Decoder& decoder, bool in_float32, const Dims& windows);

struct StateLayout {
  const CachePorts* ports;
  StateAccess access;
};
/// The caches that have no length, as they lie in a sequence's memory.
std::vector<StateLayout> state_layouts(const Decoder& decoder);

/// The dtype in which a decoder's logits are kept.
DType logits_dtype(const Decoder& decoder);

/// Compiles a decoder that is fed by generation rather than by a request, and writes its KV cache
/// in place. Fails with kUnsupported if the model does not allow that.
class DecoderCompiler {
 public:
  /// It refers to `decoder` and `layouts`.
  DecoderCompiler(const Decoder& decoder, const std::vector<KvLayout>& layouts,
                  const DecoderSizes& hints, DType logits_dtype);

  /// For sizes that the host knows. Several prompts share them, and only fill the KV cache: their
  /// output has no meaning.
  std::shared_ptr<Variant> prefill();
  /// For one token of each of `rows` sequences, whose lengths only the device knows. All numbers of
  /// rows share one lowering.
  std::shared_ptr<Variant> decode(int64_t rows, bool chains);
  /// After either: as attend_in_place() gives them.
  const Dims& windows() const { return windows_; }

 private:
  Pipeline for_one_sequence();
  void lower_decoder(Graph& graph);
  void keep_last_logits(Graph& graph) const;
  void require_no_encoder_states(const Graph& graph) const;
  void batch(Graph& graph, BatchInputs inputs) const;

  const Decoder& decoder_;
  const std::vector<KvLayout>& layouts_;
  DecoderSizes hints_;
  DType logits_dtype_;
  Graph graph_;
  std::vector<KvTensor> kv_tensors_;
  Dims windows_;
  Value *tokens_ = nullptr, *sequence_table_ = nullptr, *source_table_ = nullptr,
        *source_mask_ = nullptr;
  std::vector<Value*> outputs_;  // of one sequence, once the list is fused
};

}  // namespace reprise
