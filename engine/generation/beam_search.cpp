#include "engine/generation/beam_search.h"

#include <algorithm>
#include <cmath>

namespace reprise {

BeamSearch::BeamSearch(DecodeJob job, const BeamSettings& settings)
    : job_(std::move(job)), settings_(settings), beams_{Snapshot{job_.source, job_.tokens}} {}

// Enough that `count` are left if every stop token of every beam is among them.
std::vector<BeamSearch::Candidate> BeamSearch::best_candidates(
    std::span<const float> logits) const {
  const size_t vocabulary = logits.size() / beams_.size();
  const size_t wanted = std::max<size_t>(2, 1 + job_.stop_tokens.size()) * settings_.count;
  std::vector<Candidate> candidates;
  for (size_t beam = 0; beam < beams_.size(); ++beam) {
    const std::vector<float> scores =
        score_tokens(log_softmax(logits.subspan(beam * vocabulary, vocabulary)),
                     beams_[beam].tokens, job_.sampling, job_.rules);
    for (int32_t token = 0; const float score : scores) {
      if (score > minus_infinity()) candidates.push_back({scores_[beam] + score, beam, token});
      ++token;
    }
    const auto last =
        candidates.begin() + static_cast<ptrdiff_t>(std::min(wanted, candidates.size()));
    std::ranges::partial_sort(candidates, last, {}, [](const Candidate& candidate) {
      return std::tuple(-candidate.score, candidate.beam, candidate.token);
    });
    candidates.erase(last, candidates.end());
  }
  return candidates;
}

float BeamSearch::per_length(float score, int64_t made) const {
  // The model's own start tokens, which its rules force, are not new.
  const int64_t forced = std::max<int64_t>(job_.rules.prompt_length - std::ssize(job_.tokens), 0);
  return score / std::pow(static_cast<float>(std::max<int64_t>(made - forced, 1)),
                          settings_.length_penalty);
}

void BeamSearch::step(std::span<const float> logits) {
  std::vector<Snapshot> beams;
  std::vector<float> scores;
  ++made_;
  for (int32_t rank = 0; const auto& [score, beam, token] : best_candidates(logits)) {
    const bool ends = job_.stops_at(token) || made_ >= job_.budget;
    const bool is_kept = (ends ? rank : std::ssize(beams)) < settings_.count;
    ++rank;
    if (!is_kept) continue;
    Snapshot longer = beams_[beam];
    longer.tokens.push_back(token);
    if (ends) {
      finished_.push_back({per_length(score, made_), std::move(longer.tokens)});
    } else {
      beams.push_back(std::move(longer));
      scores.push_back(score);
    }
  }
  std::ranges::stable_sort(finished_, std::greater(), &Finished::score);
  finished_.resize(std::min<size_t>(finished_.size(), settings_.count));
  beams_ = std::move(beams);
  scores_ = std::move(scores);
  if (!beams_.empty() && !can_improve()) beams_.clear();
}

bool BeamSearch::can_improve() const {
  using enum BeamSettings::Stop;
  if (std::ssize(finished_) < settings_.count) return true;
  const bool gains_by_length = settings_.stop == kCertain && settings_.length_penalty > 0;
  return settings_.stop != kEarly &&
         per_length(scores_[0], gains_by_length ? job_.budget : made_) > finished_.back().score;
}

std::vector<int32_t> BeamSearch::best() const {
  if (finished_.empty()) return {kNoToken};
  return {finished_[0].tokens.begin() + std::ssize(job_.tokens), finished_[0].tokens.end()};
}

}  // namespace reprise
