#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

namespace reprise {

/// Guesses a sequence's next tokens from what followed its last n-gram before. n grows when a
/// verification does not repay its time and shrinks when it does, so that where speculation does
/// not pay, it all but stops.
class Drafter {
 public:
  using Seconds = std::chrono::duration<double>;

  /// `count` tokens, or none.
  std::vector<int32_t> draft(std::span<const int32_t> tokens, int64_t count) const;
  /// Whether a draft has just paid. A quote that breaks off often resumes within a few tokens.
  bool expects_a_draft() const { return steps_to_expect_ > 0; }

  void note_plain_steps(int64_t steps, Seconds time);
  /// One verification gave each sequence this many tokens, on average.
  void note_verification(double tokens, Seconds time);
  void give_up() { n_ = kLongest; }

 private:
  static constexpr int64_t kShortest = 2, kLongest = 256;

  int64_t n_ = kShortest, plain_steps_ = 0, steps_to_expect_ = 0;
  Seconds step_time_ = Seconds::max();
};

}  // namespace reprise
