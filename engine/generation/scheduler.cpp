#include "engine/generation/scheduler.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

constexpr Status kBad = Status::kBadRequest;
constexpr Status kInvalid = Status::kInvalidArgument;

void require_idle(bool is_running) {
  require(!is_running, kInvalid, "the sequence is generating; wait for it or cancel it first");
}

}  // namespace

void Scheduler::refuse_in_callback() const {
  require(!is_in_callback(), kInvalid, "a callback cannot wait for the generator that called it");
}

void Scheduler::check_tokens(std::span<const int32_t> tokens, const char* what) const {
  for (const int32_t token : tokens) {
    require(token >= 0 && token < rules_.vocabulary, kBad,
            "the {} {} is out of range: the vocabulary has ids from 0 to {}", what, token,
            rules_.vocabulary - 1);
  }
}

void Scheduler::append(TokenSequence& sequence, std::span<const int32_t> tokens) {
  const Lock lock(mutex_);
  require_idle(sequence.is_running_);
  std::vector<int32_t>& own = sequence.now_.tokens;
  require(tokens.size() <= rules_.max_length - own.size(), kBad,
          "the prompt does not fit: the sequence would have {} tokens, and the limit is {}",
          own.size() + tokens.size(), rules_.max_length);
  check_tokens(tokens, "token id");
  if (tokens.empty()) return;
  require(!own.empty() || (sequence.speech_.language.empty() && sequence.speech_.task.empty()),
          kInvalid, "give either a prompt, or a language and a task from which one is made");
  own.insert(own.end(), tokens.begin(), tokens.end());
  sequence.given_length_ = std::ssize(own);
  sequence.logits_ = std::vector<float>();
}

void Scheduler::truncate(TokenSequence& sequence, size_t length) {
  const Lock lock(mutex_);
  require_idle(sequence.is_running_);
  std::vector<int32_t>& own = sequence.now_.tokens;
  require(length <= own.size(), kInvalid, "cannot keep {} tokens of a sequence that has {}", length,
          own.size());
  if (length < own.size()) sequence.logits_ = std::vector<float>();
  own.resize(length);
  sequence.given_length_ = std::min(sequence.given_length_, std::ssize(own));
}

Scheduler::SequencePointer Scheduler::fork(const TokenSequence& sequence) {
  const Lock lock(mutex_);
  auto twin = std::make_shared<TokenSequence>(sequence.now_);
  twin->speech_ = sequence.speech_;
  twin->given_length_ = sequence.given_length_;
  return twin;
}

void Scheduler::set_speech_task(TokenSequence& sequence, const SpeechTask& speech) {
  const Lock lock(mutex_);
  require_idle(sequence.is_running_);
  SpeechTask wanted = sequence.speech_;
  if (!speech.language.empty()) wanted.language = speech.language;
  if (!speech.task.empty()) wanted.task = speech.task;
  decoder_prompt_for(rules_.config, wanted);  // fails on what the model lacks
  require(sequence.now_.tokens.empty() || wanted == sequence.speech_, kInvalid,
          "a language or a task can be set only while the sequence is empty");
  sequence.speech_ = std::move(wanted);
}

DecoderPrompt Scheduler::decoder_prompt_of(const TokenSequence& sequence) const {
  return sequence.given_length_ > 0 ? DecoderPrompt()
                                    : decoder_prompt_for(rules_.config, sequence.speech_);
}

Snapshot Scheduler::runnable(const TokenSequence& sequence) const {
  require_idle(sequence.is_running_);
  if (!sequence.now_.tokens.empty()) return sequence.now_;
  Snapshot snapshot{sequence.now_.source};
  for (const std::vector<int32_t>& choices : decoder_prompt_of(sequence)) {
    if (choices.size() > 1) break;
    snapshot.tokens.push_back(choices[0]);
  }
  if (snapshot.tokens.empty()) {
    const bool follows_encoder = sequence.now_.encoded() != nullptr;
    fail(kBad, "the prompt is empty{}",
         follows_encoder ? ", and no config.json gives a decoder_start_token_id" : "");
  }
  check_tokens(snapshot.tokens, "configuration's start token");
  require(std::ssize(snapshot.tokens) <= rules_.max_length, kBad,
          "the prompt does not fit: the model begins with {} tokens, and the limit is {}",
          snapshot.tokens.size(), rules_.max_length);
  return snapshot;
}

void Scheduler::check(const Generation& generation) const {
  check_sampling(generation.sampling);
  check_tokens(generation.stop_tokens, "stop token");
  require(generation.max_new_tokens >= 0, kInvalid, "max_new_tokens must be 0 or more, not {}",
          generation.max_new_tokens);
  for (const auto& [token, bias] : generation.logit_bias) {
    check_tokens({&token, 1}, "biased token");
    require(bias < -minus_infinity(), kInvalid, "the bias of the token {} cannot be {}", token,
            bias);
  }
  require(generation.top_logprobs >= 0 && generation.top_logprobs <= rules_.vocabulary, kInvalid,
          "top_logprobs must be from 0 to the vocabulary's {}, not {}", rules_.vocabulary,
          generation.top_logprobs);
}

BeamSettings Scheduler::beams_for(const Generation& generation) const {
  constexpr int32_t kMostBeams = 1024;
  const bool can_search =
      is_greedy(generation.sampling) && !generation.on_mask && !generation.on_logprobs;
  BeamSettings beams = rules_.config.beams;
  if (generation.num_beams != 0) {
    beams.count = generation.num_beams;
  } else if (!can_search || generation.on_token) {
    beams.count = 1;
  }
  require(beams.count > 0 && beams.count <= kMostBeams, kInvalid,
          "num_beams must be from 1 to {}, not {}", kMostBeams, beams.count);
  require(can_search || beams.count == 1, kInvalid,
          "a beam search takes no temperature, mask or log-probabilities; set num_beams to 1");
  return beams;
}

void Scheduler::enqueue(const SequencePointer& sequence, Generation generation) {
  require(!sequence->is_abandoned_, Status::kCancelled, "the sequence is being released");
  check(generation);
  const BeamSettings beams = beams_for(generation);
  Snapshot snapshot = runnable(*sequence);
  RuleContext context{rules_.vocabulary, decoder_prompt_of(*sequence)};
  context.prompt_length = std::max(sequence->given_length_, std::ssize(context.decoder_prompt));
  const int64_t length = std::max(std::ssize(snapshot.tokens), context.prompt_length);
  const bool wants_none = generation.max_new_tokens == 0;
  require(length < rules_.max_length || wants_none, kBad,
          "the prompt does not fit: its {} tokens are the limit, and leave no room for a new one",
          length);

  const bool has_own_limit = generation.max_new_tokens != INT64_MAX;
  const int64_t most_new =
      has_own_limit ? generation.max_new_tokens : rules_.default_max_new_tokens;
  const int64_t last_length = length + std::min(most_new, rules_.max_length);
  if (has_own_limit) context.last_length = last_length;
  context.ignores_eos = generation.ignores_eos;
  context.logit_bias = generation.logit_bias;
  context.source = snapshot.encoded() != nullptr
                       ? snapshot.source->tokens
                       : std::span<const int32_t>(snapshot.tokens).first(sequence->given_length_);
  sequence->rules_ = token_rules(rules_.config, context);
  if (!generation.ignores_eos)
    std::ranges::copy(rules_.config.eos_tokens, std::back_inserter(generation.stop_tokens));

  sequence->now_ = std::move(snapshot);
  sequence->last_length_ = last_length;
  sequence->generation_ = std::move(generation);
  sequence->search_.reset();
  if (beams.count > 1) sequence->search_.emplace(job_of(*sequence), beams);
  running_.push_back(sequence);
  sequence->finish_ = wants_none ? Finish::kMaxNewTokens : Finish::kNone;
  sequence->failure_ = nullptr;
  sequence->is_running_ = true;
  round_should_end_ = true;
}

void Scheduler::start(const SequencePointer& sequence, Generation generation) {
  const Lock lock(mutex_);
  enqueue(sequence, std::move(generation));
  work_.notify_one();
}

void Scheduler::generate(const SequencePointer& sequence, Generation generation) {
  Lock lock(mutex_);
  refuse_in_callback();
  enqueue(sequence, std::move(generation));
  if (running_.size() == 1 && !caller_runs_round_) {
    caller_runs_round_ = true;
    do {
      run_round(lock);
    } while (running_.size() == 1 && running_[0] == sequence);
    caller_runs_round_ = false;
  }
  if (!running_.empty()) work_.notify_one();
  await_end(lock, *sequence);
  if (sequence->failure_) std::rethrow_exception(sequence->failure_);
}

void Scheduler::await_end(Lock& lock, const TokenSequence& sequence) {
  changed_.wait(lock, [&] { return !sequence.is_running_ && !sequence.is_in_on_finish_; });
}

void Scheduler::wait(TokenSequence& sequence) {
  Lock lock(mutex_);
  refuse_in_callback();
  await_end(lock, sequence);
  if (sequence.failure_) std::rethrow_exception(sequence.failure_);
}

void Scheduler::cancel(TokenSequence& sequence) {
  const Lock lock(mutex_);
  if (!sequence.is_running_ || sequence.finish_ != Finish::kNone) return;
  sequence.finish_ = Finish::kCancelled;
  sequence.failure_ =
      std::make_exception_ptr(Error(Status::kCancelled, "the generation was cancelled"));
  round_should_end_ = true;
}

void Scheduler::abandon(TokenSequence& sequence) {
  Lock lock(mutex_);
  sequence.is_abandoned_ = true;
  lock.unlock();
  cancel(sequence);
  lock.lock();
  if (is_in_callback()) {
    sequence.generation_.on_finish = nullptr;
  } else {
    await_end(lock, sequence);
  }
}

std::vector<int32_t> Scheduler::tokens(const TokenSequence& sequence) {
  const Lock lock(mutex_);
  return sequence.now_.tokens;
}

Finish Scheduler::finish(const TokenSequence& sequence) {
  const Lock lock(mutex_);
  return sequence.is_running_ ? Finish::kNone : sequence.finish_;
}

KvCacheUse Scheduler::kv_cache_use() {
  const Lock lock(mutex_);
  KvCacheUse use = stepper_->kv_cache_use();
  if (running_.empty()) use.used_bytes = 0;
  return use;
}

void Scheduler::serve() {
  Lock lock(mutex_);
  while (true) {
    work_.wait(lock, [&] { return running_.empty() ? is_closed_ : !caller_runs_round_; });
    if (running_.empty()) return;
    run_round(lock);
  }
}

bool Scheduler::close() {
  const Lock lock(mutex_);
  is_closed_ = true;
  work_.notify_one();
  return is_in_callback();
}

}  // namespace reprise
