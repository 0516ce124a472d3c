#include "engine/generation/in_place/drafter.h"

#include <algorithm>

namespace reprise {

std::vector<int32_t> Drafter::draft(std::span<const int32_t> tokens, int64_t count) const {
  constexpr int64_t kLongEnough = 16;  // to tell apart the places where a phrase has occurred
  const int64_t enough = std::max(n_, kLongEnough);
  const int64_t length = std::ssize(tokens);
  int64_t longest = n_ - 1;
  int64_t start = length;
  for (int64_t next = length - 1; next > longest && longest < enough; --next) {
    const auto earlier = tokens.first(next).last(std::min(next, enough));
    const int64_t common =
        std::mismatch(earlier.rbegin(), earlier.rend(), tokens.rbegin()).first - earlier.rbegin();
    if (common <= longest) continue;
    longest = common;
    start = next;
  }
  std::vector<int32_t> guess;
  for (int64_t at = start; start < length && at < start + count; ++at)
    guess.push_back(at < length ? tokens[at] : guess[at - length]);
  return guess;
}

void Drafter::note_plain_steps(int64_t steps, Seconds time) {
  constexpr int64_t kStepsToForgive = 128;
  if (steps > 0) step_time_ = time / steps;
  steps_to_expect_ = std::max<int64_t>(steps_to_expect_ - steps, 0);
  for (plain_steps_ += steps; plain_steps_ >= kStepsToForgive; plain_steps_ -= kStepsToForgive)
    n_ = std::max(n_ / 2, kShortest);
}

void Drafter::note_verification(double tokens, Seconds time) {
  constexpr int64_t kStepsToExpect = 4;
  const bool has_paid = tokens > 1 && time / tokens < step_time_;
  if (has_paid) steps_to_expect_ = kStepsToExpect;
  n_ = std::clamp(has_paid ? n_ / 2 : n_ * 2, kShortest, kLongest);
}

}  // namespace reprise
