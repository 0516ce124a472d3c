#pragma once

#include <span>
#include <vector>

#include "ops/primitives/sample/device/sampling.h"
#include "ops/primitives/sample/device/token_rules.h"

namespace reprise {

/// TokenRules that own their memory. Their tokens are all in the vocabulary.
struct RuleList {
  std::vector<TokenRule> rules;
  std::vector<int32_t> prefixes;
  int32_t no_repeat_ngram = 0;
  std::vector<uint32_t> mask;
  /// The tokens after it count as generated.
  int64_t prompt_length = 0;

  TokenRules view() const {
    return {rules.data(), prefixes.data(), static_cast<int32_t>(rules.size()), no_repeat_ngram,
            mask.empty() ? nullptr : mask.data()};
  }
};

/// Fails with kInvalidArgument on a setting that is out of range.
void check_sampling(const Sampling& sampling);

/// Empty if there is no penalty.
std::vector<Seen> count_tokens(std::span<const int32_t> sequence, int64_t vocabulary,
                               const Sampling& sampling, const RuleList& rules);

/// Each token's score_of, under the rules. If one is forced, it has 0 and the others minus
/// infinity.
std::vector<float> score_tokens(std::span<const float> logits, std::span<const int32_t> sequence,
                                const Sampling& sampling, const RuleList& rules);

/// A NaN counts as minus infinity.
std::vector<float> log_softmax(std::span<const float> logits);

/// The token's log-probability, and then those of the `top` likeliest.
std::vector<TokenScore> logprobs_of(int32_t token, std::span<const float> logits, int32_t top);

/// Samples the token that follows `sequence`, whose ids are all indices of `logits`. May return
/// kNoToken.
int32_t sample(std::span<const float> logits, std::span<const int32_t> sequence,
               const Sampling& sampling, const RuleList& rules);

}  // namespace reprise
