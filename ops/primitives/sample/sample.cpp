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
  require(sampling.min_p >= 0 && sampling.min_p <= 1, kInvalid, "min_p must be from 0 to 1, not {}",
          sampling.min_p);
  require(std::isfinite(sampling.presence_penalty) && std::isfinite(sampling.frequency_penalty),
          kInvalid, "the presence and frequency penalties must be finite, not {} and {}",
          sampling.presence_penalty, sampling.frequency_penalty);
}

std::vector<Seen> count_tokens(std::span<const int32_t> sequence, int64_t vocabulary,
                               const Sampling& sampling, const RuleList& rules) {
  if (!has_penalties(sampling)) return {};
  std::vector<Seen> seen(vocabulary);
  for (int64_t at = 0; const int32_t token : sequence)
    seen[token] = at++ < rules.prompt_length ? 1 : generated_again(seen[token]);
  return seen;
}

std::vector<float> score_tokens(std::span<const float> logits, std::span<const int32_t> sequence,
                                const Sampling& sampling, const RuleList& rules) {
  const TokenRules view = rules.view();
  std::vector<float> scores(logits.size());
  for (int32_t token = 0; token < std::ssize(scores); ++token)
    scores[token] = masked(view, token, logits[token]);
  std::vector<int32_t> forced;
  apply_rules(
      view, sequence.data(), static_cast<int32_t>(sequence.size()), 0, 1,
      [&](int32_t token) { forced.push_back(token); },
      [&](int32_t token, float bias) { scores[token] += bias; });
  if (!forced.empty()) {
    const auto rank = [&](int32_t token) { return std::pair(forced_score(logits[token]), -token); };
    std::ranges::fill(scores, minus_infinity());
    scores[std::ranges::max(forced, {}, rank)] = 0;
    return scores;
  }
  const std::vector<Seen> seen = count_tokens(sequence, std::ssize(logits), sampling, rules);
  for (size_t token = 0; token < scores.size(); ++token)
    scores[token] = score_of(scores[token], seen.empty() ? 0 : seen[token], sampling);
  return scores;
}

std::vector<float> log_softmax(std::span<const float> logits) {
  std::vector<float> logs(logits.size());
  std::ranges::transform(logits, logs.begin(), [](float logit) { return score_of(logit, 0, {}); });
  const float highest = std::ranges::max(logs);
  if (highest == minus_infinity()) return logs;
  double total = 0;
  for (float& log : logs) total += std::exp(log = log == highest ? 0 : log - highest);
  const auto log_total = static_cast<float>(std::log(total));
  for (float& log : logs) log -= log_total;
  return logs;
}

std::vector<TokenScore> logprobs_of(int32_t token, std::span<const float> logits, int32_t top) {
  std::vector<TokenScore> all;
  for (const float log : log_softmax(logits))
    all.push_back({static_cast<int32_t>(all.size()), log});
  std::vector<TokenScore> wanted(1 + top, all[token]);
  const auto rank = [](TokenScore entry) { return std::pair(-entry.score, entry.token); };
  std::ranges::partial_sort_copy(all, std::span(wanted).subspan(1), {}, rank, rank);
  return wanted;
}

int32_t sample(std::span<const float> logits, std::span<const int32_t> sequence,
               const Sampling& sampling, const RuleList& rules) {
  const std::vector<float> scores = score_tokens(logits, sequence, sampling, rules);
  const bool greedy = is_greedy(sampling);
  const float least = greedy ? minus_infinity()
                             : std::max(threshold(scores, sampling),
                                        min_p_bound(std::ranges::max(scores), sampling));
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
