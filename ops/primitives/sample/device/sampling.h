// How a token is sampled from logits. Both the host compiler and NVRTC read this file.
//
// A sample is the token with the greatest score_of + gumbel_noise among those that top-k, then
// top-p and then min-p keep, which has the distribution of a softmax over them. A greedy sample has
// neither noise nor filters. The lowest id wins a tie. The noise is a function of the seed, the
// position and the token alone, so a sample depends on neither the batch nor the device.
#pragma once

#include "ops/device/exponent.h"
#ifndef __CUDACC_RTC__
#include <cmath>
#endif

namespace reprise {

struct Sampling {
  /// 0 is greedy.
  float temperature = 0;
  /// Keeps a token if fewer than this many have a greater score. 0 keeps all.
  int32_t top_k = 0;
  /// Keeps a token if those with a greater score have less than this share of the probability that
  /// top-k left. 1 keeps all.
  float top_p = 1;
  /// Applies to every token that the sequence holds, its prompt included. 1 is none.
  float repetition_penalty = 1;
  uint64_t seed = 0;
  /// Keeps a token that is at least this many times as likely as the likeliest. 0 keeps all.
  float min_p = 0;
  /// Come off the logit of a token that has been generated: once, and once for each time.
  float presence_penalty = 0, frequency_penalty = 0;
};

/// As rp_token_score.
struct TokenScore {
  int32_t token;
  float score;
};

/// The sample when every score is minus infinity.
inline constexpr int32_t kNoToken = -1;

/// Below this temperature scores could overflow, and the noise would be lost in their rounding.
RP_INLINE bool is_greedy(const Sampling& sampling) { return sampling.temperature < 1e-5F; }

RP_INLINE bool has_penalties(const Sampling& sampling) {
  return sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
         sampling.frequency_penalty != 0;
}

/// 0 for a token that the sequence lacks, and else 1 more than the times that it was generated.
using Seen = uint16_t;

RP_INLINE Seen generated_again(Seen seen) {
  return seen == 0 ? 2 : seen == 0xffff ? seen : seen + 1;
}

/// A NaN scores minus infinity.
RP_INLINE float score_of(float logit, Seen seen, const Sampling& sampling) {
  if (logit != logit) return minus_infinity();
  if (seen > 0) {
    logit = logit < 0 ? logit * sampling.repetition_penalty : logit / sampling.repetition_penalty;
  }
  if (seen > 1)
    logit -=
        fmaf(sampling.frequency_penalty, static_cast<float>(seen - 1), sampling.presence_penalty);
  return is_greedy(sampling) ? logit : logit / sampling.temperature;
}

/// The lowest score that min-p keeps.
RP_INLINE float min_p_bound(float highest, const Sampling& sampling) {
  return sampling.min_p > 0 ? highest + logf(sampling.min_p) : minus_infinity();
}

/// Output number `index` of SplitMix64.
RP_INLINE uint64_t split_mix(uint64_t state, uint64_t index) {
  uint64_t word = state + (index + 1) * 0x9e3779b97f4a7c15ULL;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ULL;
  word = (word ^ word >> 27) * 0x94d049bb133111ebULL;
  return word ^ word >> 31;
}

/// What all tokens of one sample share. `position` is how many tokens come before the one sampled.
RP_INLINE uint64_t noise_key(uint64_t seed, int64_t position) {
  return split_mix(split_mix(seed, 0), static_cast<uint64_t>(position));
}

RP_INLINE float gumbel_noise(uint64_t key, int32_t token) {
  const auto bits = static_cast<uint32_t>(split_mix(key, static_cast<uint64_t>(token)) >> 32);
  // Large noise decides a sample, so it comes from the uniforms near 0, where floats are dense.
  const float uniform = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 0x1.fffffep-1F);
  return -logf(-log1pf(-uniform));
}

}  // namespace reprise
