#pragma once

#include "engine/generation/in_place/cache_storage.h"
#include "graphs/decoding/rewrites.h"

namespace reprise {

/// The symbols of a lowered decoder, in order.
struct DecoderSizes {
  int64_t past, count, source;  // positions
  int64_t capacity, source_capacity, slots;

  Dims symbols() const { return {past, count, source, capacity, source_capacity, slots}; }
};

/// The inputs of a lowered decoder. Its one output is the logits of each row's last position.
enum DecoderInput {
  kTokensInput,
  kPlacesInput,        // for each row, its slot and its past
  kSourcePlacesInput,  // the same for the cross caches
  kStatesInput,        // the encoder's, in a first step
  kSourceMaskInput,
  kFirstCacheInput,
};

/// The dtype in which a decoder's logits are kept.
DType logits_dtype(const Decoder& decoder);

/// A decoder's op list, fed by generation rather than by a request, with its caches written in
/// place. Fails with kUnsupported if the model does not allow that.
class LoweredDecoder {
 public:
  LoweredDecoder(const Decoder& decoder, const std::vector<CacheLayout>& layouts,
                 const DecoderSizes& hints, DType logits_dtype);

  /// For one sequence, whose sizes the host knows. Its ports point at that sequence's slot.
  std::shared_ptr<Variant> for_one_sequence();
  /// For one token of each of `rows` sequences, whose lengths only the device knows.
  std::shared_ptr<Variant> for_rows(int64_t rows);

 private:
  std::shared_ptr<Variant> finish();

  Model& model_;
  Graph graph_;
  Value *tokens_, *places_, *source_places_, *logits_;
};

}  // namespace reprise
