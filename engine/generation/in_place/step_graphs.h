#pragma once

#include "engine/generation/in_place/lowered_decoder.h"
#include "graphs/token_loop.h"

namespace reprise {

/// Runs one token of each of several sequences, whatever their lengths. A batch is padded to a
/// power of two, and each such size has one graph.
class StepGraphs {
 public:
  struct Batch {
    std::shared_ptr<Variant> variant;
    std::shared_ptr<const Plan> plan;
    std::unique_ptr<Replay> step;
    std::unique_ptr<TokenLoop> loop;
  };

  /// Fails with kUnsupported if the decoder cannot be batched.
  StepGraphs(const Decoder& decoder, const std::vector<CacheLayout>& layouts,
             const DecoderSizes& hints, DType logits_dtype);

  static int64_t padded(size_t sequences);

  /// Drops the graphs if the cross caches have moved.
  void set_source_capacity(int64_t capacity);
  /// Whether the model treats these lengths as it does those that it was lowered with.
  bool holds(int64_t past, int64_t source) const;
  /// How many steps in a row the graphs can take from these lengths. A file may treat some lengths
  /// apart, and the graphs know only one of its ways.
  int64_t reach(int64_t past, int64_t source);
  /// With its step built. Some length must be in reach.
  Batch& batch(int64_t rows);

  Executor& executor() { return *executor_; }

 private:
  Model& model_;
  LoweredDecoder lowered_;
  DecoderSizes hints_, largest_;
  std::unique_ptr<Executor> executor_;
  std::map<int64_t, Batch> batches_;
  /// For a source's length, the pasts that are out of reach.
  std::map<int64_t, Dims> gaps_;
};

}  // namespace reprise
