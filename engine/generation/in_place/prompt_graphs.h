#pragma once

#include <list>

#include "engine/generation/in_place/lowered_decoder.h"
#include "engine/sized_graph.h"

namespace reprise {

/// Runs any number of tokens of one sequence, and keeps a graph for each of the latest sizes.
class PromptGraphs {
 public:
  PromptGraphs(Decoder decoder, std::vector<CacheLayout> layouts, DType logits_dtype);

  /// Lowers the decoder again if no variant's guards hold.
  Variant& variant_for(const DecoderSizes& sizes);
  /// `upload` comes first, on the same executor.
  void run(const DecoderSizes& sizes, const Ports& ports,
           const std::function<void(Executor&)>& upload);

  const Decoder& decoder() const { return decoder_; }

 private:
  SizedGraph& graph_for(const DecoderSizes& sizes);

  Decoder decoder_;
  std::vector<CacheLayout> layouts_;
  DType logits_dtype_;
  std::unique_ptr<Executor> executor_;
  std::vector<std::shared_ptr<Variant>> variants_;
  std::list<SizedGraph> graphs_;  // most recently used first
};

/// Runs `work` as one blocking request. A fault names its nodes.
void run_request(Model& model, Executor& executor, const Plan& plan,
                 const std::function<void()>& work);

}  // namespace reprise
