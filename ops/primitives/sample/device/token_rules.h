// Which tokens may come next. Both the host compiler and NVRTC read this file.
#pragma once

#include "ops/device/exponent.h"

namespace reprise {

/// Holds while the sequence's length is in [from, to), and the sequence ends with the prefix.
struct TokenRule {
  int32_t token = 0;
  /// Added to the token's logit. Minus infinity bans it.
  float bias = 0;
  /// While any rule that forces holds, the sample is the likeliest of their tokens, and nothing
  /// else counts.
  bool forces = false;
  int32_t from = 0, to = 0x7fffffff;
  int32_t prefix_start = 0, prefix_size = 0;  // in TokenRules::prefixes
};

struct TokenRules {
  const TokenRule* rules = nullptr;
  const int32_t* prefixes = nullptr;
  int32_t count = 0;
  /// Bans what would repeat a run of this many tokens. 0 is none.
  int32_t no_repeat_ngram = 0;
  /// Bit t % 32 of word t / 32 is set if the token t may come next. Null allows all.
  const uint32_t* mask = nullptr;
};

RP_INLINE float masked(const TokenRules& rules, int32_t token, float logit) {
  return rules.mask == nullptr || (rules.mask[token / 32] >> token % 32 & 1) != 0
             ? logit
             : minus_infinity();
}

RP_INLINE bool is_empty(const TokenRules& rules) {
  return rules.count == 0 && rules.no_repeat_ngram == 0 && rules.mask == nullptr;
}

/// What a forced token competes with, so that it is sampled whatever its logit.
RP_INLINE float forced_score(float logit) {
  constexpr float kLowest = -0x1.fffffep127F;
  return logit > kLowest ? logit : kLowest;
}

/// Calls `force(token)` or `add(token, bias)` for each rule that holds after `sequence`. The work
/// is shared among `threads` callers.
template <class Force, class Add>
RP_INLINE void apply_rules(const TokenRules& rules, const int32_t* sequence, int32_t length,
                           int thread, int threads, const Force& force, const Add& add) {
  const auto ends_with = [&](const int32_t* prefix, int32_t size) {
    bool same = size <= length;
    for (int32_t at = 0; same && at < size; ++at) same = sequence[length - size + at] == prefix[at];
    return same;
  };
  for (int32_t index = thread; index < rules.count; index += threads) {
    const TokenRule rule = rules.rules[index];
    if (length < rule.from || length >= rule.to ||
        !ends_with(rules.prefixes + rule.prefix_start, rule.prefix_size))
      continue;
    rule.forces ? force(rule.token) : add(rule.token, rule.bias);
  }
  const int32_t ngram = rules.no_repeat_ngram;
  for (int32_t start = thread; ngram > 0 && start <= length - ngram; start += threads) {
    if (ends_with(sequence + start, ngram - 1)) add(sequence[start + ngram - 1], minus_infinity());
  }
}

}  // namespace reprise
