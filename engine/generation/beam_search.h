#pragma once

#include "engine/generation/generation_config.h"
#include "engine/generation/stepper.h"

namespace reprise {

/// The search of transformers' generate(). Its beams share their prefixes in the KV cache.
class BeamSearch {
 public:
  /// A beam ends with one of the job's stop tokens, or with the last of its budget.
  BeamSearch(DecodeJob job, const BeamSettings& settings);

  /// Empty once the search is over.
  const std::vector<Snapshot>& beams() const { return beams_; }
  /// Takes a row of logits for each beam.
  void step(std::span<const float> logits);
  /// The new tokens of the best finished beam, or kNoToken if none could go on.
  std::vector<int32_t> best() const;

 private:
  struct Candidate {
    float score;
    size_t beam;
    int32_t token;
  };
  struct Finished {
    float score;
    std::vector<int32_t> tokens;
  };

  std::vector<Candidate> best_candidates(std::span<const float> logits) const;
  float per_length(float score, int64_t made) const;
  bool can_improve() const;

  DecodeJob job_;
  BeamSettings settings_;
  int64_t made_ = 0;
  std::vector<Snapshot> beams_;
  std::vector<float> scores_{0};    // the sums of their log-probabilities
  std::vector<Finished> finished_;  // best first
};

}  // namespace reprise
