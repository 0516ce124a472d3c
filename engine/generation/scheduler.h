#pragma once

#include <condition_variable>
#include <thread>

#include "engine/generation/beam_search.h"
#include "engine/generation/token_rules.h"

namespace reprise {

/// Why a generation ended. The values are those of rp_finish.
enum class Finish { kNone, kStopToken, kMaxNewTokens, kMaxLength, kCancelled, kFailed };

/// What a caller asks of one generation. The callbacks do not throw.
struct Generation {
  Sampling sampling;
  /// INT64_MAX leaves the limit to the generator.
  int64_t max_new_tokens = 0;
  std::vector<int32_t> stop_tokens;
  bool ignores_eos = false;
  std::vector<TokenScore> logit_bias;
  /// 0 for the model's own, or for one where tokens are sampled or watched as they come.
  int32_t num_beams = 0, top_logprobs = 0;
  /// Clears the bits of the tokens that may not come next.
  std::function<void(std::span<uint32_t>)> on_mask;
  /// The token's log-probability, and then the `top_logprobs` likeliest tokens'.
  std::function<void(std::span<const TokenScore>)> on_logprobs;
  std::function<void(int32_t)> on_token;
  /// Its argument is null unless the generation failed or was cancelled.
  std::function<void(const std::exception_ptr&)> on_finish;
};

/// A sequence's tokens and the state of its latest generation, which its scheduler guards.
class TokenSequence {
 public:
  explicit TokenSequence(Snapshot snapshot) : now_(std::move(snapshot)) {}

 private:
  friend class Scheduler;

  Snapshot now_;
  SpeechTask speech_;
  /// Its length when the caller last added to it. With 0, the model's start tokens are its prompt.
  int64_t given_length_ = 0;
  /// Of its next token, if a step has computed them.
  std::vector<float> logits_;

  Generation generation_;
  RuleList rules_;
  std::optional<BeamSearch> search_;
  int64_t last_length_ = 0;  // the length at which max_new_tokens ends it
  Finish finish_ = Finish::kNone;
  std::exception_ptr failure_;
  bool is_running_ = false, has_begun_ = false, is_in_on_finish_ = false, is_abandoned_ = false;
  /// It was in a batch that failed, and takes a step alone to show whether it was the cause.
  bool is_suspect_ = false;
};

struct SequenceRules {
  int64_t vocabulary = 0, max_length = 0;
  int64_t default_max_new_tokens = INT64_MAX;
  GenerationConfig config;
};

/// Runs the generations in progress as one batch, in rounds. A round lasts until a sequence joins
/// or leaves, or a caller needs the stepper. Thread-safe.
class Scheduler {
 public:
  using SequencePointer = std::shared_ptr<TokenSequence>;

  Scheduler(std::unique_ptr<Stepper> stepper, const SequenceRules& rules)
      : rules_(rules), stepper_(std::move(stepper)) {}

  const SequenceRules& rules() const { return rules_; }

  // These fail while the sequence is generating, and then change nothing.
  void append(TokenSequence& sequence, std::span<const int32_t> tokens);
  void truncate(TokenSequence& sequence, size_t length);
  SequencePointer fork(const TokenSequence& sequence);
  /// For an empty sequence. What `speech` leaves empty stays as it was.
  void set_speech_task(TokenSequence& sequence, const SpeechTask& speech);
  /// Writes a row of next-token logits for each sequence.
  void logits(std::span<TokenSequence* const> sequences, std::span<float> rows);
  void start(const SequencePointer& sequence, Generation generation);
  /// start and wait. It runs on the caller's thread for as long as it is alone.
  void generate(const SequencePointer& sequence, Generation generation);

  /// Throws what ended the generation, if it failed or was cancelled.
  void wait(TokenSequence& sequence);
  void cancel(TokenSequence& sequence);
  /// Cancels, and waits for the last callback unless this is called from one.
  void abandon(TokenSequence& sequence);

  std::vector<int32_t> tokens(const TokenSequence& sequence);
  Finish finish(const TokenSequence& sequence);
  KvCacheUse kv_cache_use();

  /// The body of the generator's thread. It returns once closed and idle.
  void serve();
  /// Returns whether the caller is a callback, which cannot wait for serve to return.
  bool close();

 private:
  using Lock = std::unique_lock<std::mutex>;
  class StepperHold;

  bool is_in_callback() const { return holder_ == std::this_thread::get_id(); }
  void refuse_in_callback() const;
  void check_tokens(std::span<const int32_t> tokens, const char* what) const;
  /// Empty if the caller gave the prompt.
  DecoderPrompt decoder_prompt_of(const TokenSequence& sequence) const;
  /// The sequence as the stepper should see it.
  Snapshot runnable(const TokenSequence& sequence) const;
  void check(const Generation& generation) const;
  BeamSettings beams_for(const Generation& generation) const;
  void enqueue(const SequencePointer& sequence, Generation generation);
  void await_end(Lock& lock, const TokenSequence& sequence);

  // rounds.cpp
  void run_round(Lock& lock);
  DecodeJob job_of(const TokenSequence& sequence) const;
  void step_search(Lock& lock, const SequencePointer& sequence);
  void ask_for_mask(Lock& lock, TokenSequence& sequence);
  std::vector<SequencePointer> next_batch() const;
  void run_batch(Lock& lock, const std::vector<SequencePointer>& batch, int64_t most_tokens);
  /// Returns whether the round may go on.
  bool deliver(Lock& lock, TokenSequence& sequence, const Sampled& sampled);
  void blame(std::span<const SequencePointer> sequences);
  void retire_finished(Lock& lock);

  SequenceRules rules_;
  std::mutex mutex_;
  std::condition_variable work_, changed_;
  /// In order of arrival.
  std::vector<SequencePointer> running_;
  bool round_should_end_ = false, caller_runs_round_ = false, is_closed_ = false;

  /// Used without the mutex, by the thread whose ticket is being served.
  std::unique_ptr<Stepper> stepper_;
  uint64_t next_ticket_ = 0, served_ticket_ = 0;
  std::thread::id holder_;
};

}  // namespace reprise
