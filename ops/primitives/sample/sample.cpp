#include "ops/primitives/sample/sample.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "runtime/support/error.h"

namespace reprise {
namespace {

/// The lowest score that top-k and top-p keep.
float threshold(std::vector<float> scores, const Sampling& sampling) {
  float least = minus_infinity();
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(scores)) {
    const auto kth = scores.begin() + sampling.top_k - 1;
    std::ranges::nth_element(scores, kth, std::greater());
    least = *kth;
    std::erase_if(scores, [&](float score) { return score < least; });
  }
  if (sampling.top_p >= 1) return least;

  std::ranges::sort(scores, std::greater());
  const auto weight = [&](float score) { return std::exp(double{score} - scores.front()); };
  double total = 0;
  for (const float score : scores) total += weight(score);
  double kept = 0;
  for (const float score : scores) {
    kept += weight(score);
    if (kept >= sampling.top_p * total) return score;
  }
  return least;
}

}  // namespace

void check_sampling(const Sampling& sampling) {
  constexpr Status kInvalid = Status::kInvalidArgument;
  require(std::isfinite(sampling.temperature) && sampling.temperature >= 0, kInvalid,
          "the temperature must be 0 or more, not {}", sampling.temperature);
  require(sampling.top_k >= 0, kInvalid, "top_k must be 0 or more, not {}", sampling.top_k);
  require(sampling.top_p > 0 && sampling.top_p <= 1, kInvalid,
          "top_p must be above 0 and at most 1, not {}", sampling.top_p);
  require(std::isfinite(sampling.repetition_penalty) && sampling.repetition_penalty > 0, kInvalid,
          "the repetition penalty must be above 0, not {}", sampling.repetition_penalty);
}

int32_t sample(std::span<const float> logits, std::span<const int32_t> sequence,
               const Sampling& sampling, const RuleList& rules) {
  std::vector<float> biased(logits.begin(), logits.end());
  std::vector<int32_t> forced;
  apply_rules(
      rules.view(), sequence.data(), static_cast<int32_t>(sequence.size()), 0, 1,
      [&](int32_t token) { forced.push_back(token); },
      [&](int32_t token, float bias) { biased[token] += bias; });
  if (!forced.empty()) {
    return std::ranges::max(
        forced, {}, [&](int32_t token) { return std::pair(forced_score(logits[token]), -token); });
  }

  std::vector<float> scores(logits.size());
  std::ranges::transform(biased, scores.begin(),
                         [&](float logit) { return score_of(logit, false, sampling); });
  for (const int32_t token : sequence) scores[token] = score_of(biased[token], true, sampling);

  const bool greedy = is_greedy(sampling);
  const float least = greedy ? minus_infinity() : threshold(scores, sampling);
  const uint64_t key = noise_key(sampling.seed, std::ssize(sequence));
  int32_t winner = kNoToken;
  float best = minus_infinity();
  for (int32_t token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] < least) continue;
    const float sampled = greedy ? scores[token] : scores[token] + gumbel_noise(key, token);
    if (sampled > best) {
      best = sampled;
      winner = token;
    }
  }
  return winner;
}

}  // namespace reprise
