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

  TokenRules view() const {
    return {rules.data(), prefixes.data(), static_cast<int32_t>(rules.size()), no_repeat_ngram};
  }
};

/// Fails with kInvalidArgument on a setting that is out of range.
void check_sampling(const Sampling& sampling);

/// Samples the token that follows `sequence`, whose ids are all indices of `logits`. May return
/// kNoToken.
int32_t sample(std::span<const float> logits, std::span<const int32_t> sequence,
               const Sampling& sampling, const RuleList& rules);

}  // namespace reprise
