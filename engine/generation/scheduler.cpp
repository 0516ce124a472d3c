#include "engine/generation/scheduler.h"

#include <algorithm>
#include <utility>

namespace reprise {
namespace {

constexpr Status kBad = Status::kBadRequest;
constexpr Status kInvalid = Status::kInvalidArgument;

/// Lets go of a lock for a while.
class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<std::mutex>& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  std::unique_lock<std::mutex>& lock_;
};

void require_idle(bool is_running) {
  require(!is_running, kInvalid, "the sequence is generating; wait for it or cancel it first");
}

/// The exception in flight. The tokens were checked, so if the model refuses them, it has most
/// likely run out of positions, which only a configuration could have told.
std::exception_ptr failure_at(size_t length) {
  try {
    throw;
  } catch (const Error& error) {
    if (error.status() != kBad) return std::current_exception();
    return std::make_exception_ptr(
        Error(kBad, text("{}; a sequence of {} tokens may be more than the model has positions for",
                         error.what(), length)));
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

/// The right to use the stepper. It is granted in order of asking, so that neither rounds nor
/// single steps can starve the other. The mutex is held when it is made and when it ends.
class Scheduler::StepperHold {
 public:
  StepperHold(Scheduler& scheduler, Lock& lock) : scheduler_(scheduler) {
    const uint64_t ticket = scheduler.next_ticket_++;
    scheduler.changed_.wait(lock, [&] { return scheduler.served_ticket_ == ticket; });
    scheduler.holder_ = std::this_thread::get_id();
  }
  StepperHold(const StepperHold&) = delete;
  StepperHold& operator=(const StepperHold&) = delete;
  ~StepperHold() {
    scheduler_.holder_ = {};
    ++scheduler_.served_ticket_;
    scheduler_.changed_.notify_all();
  }

 private:
  Scheduler& scheduler_;
};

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
}

void Scheduler::truncate(TokenSequence& sequence, size_t length) {
  const Lock lock(mutex_);
  require_idle(sequence.is_running_);
  std::vector<int32_t>& own = sequence.now_.tokens;
  require(length <= own.size(), kInvalid, "cannot keep {} tokens of a sequence that has {}", length,
          own.size());
  own.resize(length);
  sequence.given_length_ = std::min(sequence.given_length_, std::ssize(own));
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
    const bool follows_encoder = sequence.now_.source->states.count() > 0;
    fail(kBad, "the prompt is empty{}",
         follows_encoder ? ", and no config.json gives a decoder_start_token_id" : "");
  }
  check_tokens(snapshot.tokens, "configuration's start token");
  require(std::ssize(snapshot.tokens) <= rules_.max_length, kBad,
          "the prompt does not fit: the model begins with {} tokens, and the limit is {}",
          snapshot.tokens.size(), rules_.max_length);
  return snapshot;
}

void Scheduler::logits(std::span<TokenSequence* const> sequences, std::span<float> rows) {
  const size_t width = rules_.vocabulary;
  require(rows.size() >= sequences.size() * width, kInvalid,
          "the logits need room for {} floats, but there is room for {}", sequences.size() * width,
          rows.size());
  Lock lock(mutex_);
  refuse_in_callback();
  std::vector<Snapshot> snapshots;
  for (const TokenSequence* sequence : sequences) {
    require(std::ranges::count(sequences, sequence) == 1, kInvalid, "a sequence is given twice");
    snapshots.push_back(runnable(*sequence));
  }
  for (size_t row = 0; row < snapshots.size(); ++row) sequences[row]->now_ = snapshots[row];

  const StepperHold hold(*this, lock);
  const Unlocked unlocked(lock);
  for (size_t done = 0; done < snapshots.size(); done += slots_.count()) {
    const auto some =
        std::span(snapshots).subspan(done, std::min(slots_.count(), snapshots.size() - done));
    try {
      slots_.logits(some, rows.subspan(done * width, some.size() * width));
    } catch (...) {
      const auto length = [](const Snapshot& snapshot) { return snapshot.tokens.size(); };
      std::rethrow_exception(failure_at(length(*std::ranges::max_element(some, {}, length))));
    }
  }
}

void Scheduler::enqueue(const SequencePointer& sequence, Generation generation) {
  require(!sequence->is_abandoned_, Status::kCancelled, "the sequence is being released");
  check_sampling(generation.sampling);
  check_tokens(generation.stop_tokens, "stop token");
  require(generation.max_new_tokens >= 0, kInvalid, "max_new_tokens must be 0 or more, not {}",
          generation.max_new_tokens);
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
  context.source = snapshot.source->states.count() > 0
                       ? snapshot.source->tokens
                       : std::span<const int32_t>(snapshot.tokens).first(sequence->given_length_);
  sequence->rules_ = token_rules(rules_.config, context);
  if (!generation.ignores_eos)
    std::ranges::copy(rules_.config.eos_tokens, std::back_inserter(generation.stop_tokens));

  running_.push_back(sequence);
  sequence->now_ = std::move(snapshot);
  sequence->prompt_length_ = context.prompt_length;
  sequence->last_length_ = last_length;
  sequence->generation_ = std::move(generation);
  sequence->finish_ = wants_none ? Finish::kMaxNewTokens : Finish::kNone;
  sequence->failure_ = nullptr;
  sequence->is_running_ = true;
  round_should_end_ |= wants_none || running_.size() <= slots_.count();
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
    run_round(lock);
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

std::vector<Scheduler::SequencePointer> Scheduler::next_batch() const {
  std::vector<SequencePointer> batch;
  for (const SequencePointer& sequence : running_) {
    if (sequence->finish_ != Finish::kNone) continue;
    if (sequence->is_suspect_) return {sequence};
    if (batch.size() < slots_.count()) batch.push_back(sequence);
  }
  return batch;
}

void Scheduler::run_round(Lock& lock) {
  const StepperHold hold(*this, lock);
  retire_finished(lock);
  const std::vector<SequencePointer> batch = next_batch();
  round_should_end_ = false;
  try {
    std::vector<Snapshot> snapshots;
    std::vector<DecodeJob> jobs;
    for (const SequencePointer& sequence : batch) {
      const std::vector<int32_t>& tokens = snapshots.emplace_back(sequence->now_).tokens;
      const int64_t room = std::min(sequence->last_length_, rules_.max_length) - std::ssize(tokens);
      jobs.push_back({.sampling = sequence->generation_.sampling,
                      .rules = sequence->rules_,
                      .stop_tokens = sequence->generation_.stop_tokens,
                      .budget = std::exchange(sequence->is_suspect_, false) ? 1 : room,
                      .tokens = tokens});
    }
    const Unlocked unlocked(lock);
    if (!batch.empty()) run_batch(batch, snapshots, std::move(jobs));
  } catch (...) {
    blame(batch);
  }
  retire_finished(lock);
}

void Scheduler::run_batch(const std::vector<SequencePointer>& batch,
                          std::span<const Snapshot> snapshots, std::vector<DecodeJob> jobs) {
  const std::vector<int> assigned = slots_.assign(snapshots);
  const auto in_slot = [&](int slot) -> const SequencePointer& {
    return batch[std::ranges::find(assigned, slot) - assigned.begin()];
  };
  const auto blame_slot = [&](int slot) {
    const Lock lock(mutex_);
    blame({&in_slot(slot), 1});
  };
  for (size_t row = 0; row < batch.size(); ++row) {
    jobs[row].slot = assigned[row];
    try {
      jobs[row].is_pending = slots_.catch_up(assigned[row], snapshots[row]);
    } catch (...) {
      blame_slot(assigned[row]);
      return;
    }
  }
  try {
    slots_.run(std::move(jobs),
               [&](int slot, int32_t token) { return deliver(*in_slot(slot), token); });
  } catch (const SlotError& error) {
    blame_slot(error.slot);
  }
}

bool Scheduler::deliver(TokenSequence& sequence, int32_t token) {
  Lock lock(mutex_);
  if (sequence.finish_ != Finish::kNone) return false;
  std::vector<int32_t>& tokens = sequence.now_.tokens;
  if (token == kNoToken) {
    sequence.finish_ = Finish::kFailed;
    sequence.failure_ = std::make_exception_ptr(
        Error(kBad, text("after {} tokens, every logit is NaN or minus infinity{}", tokens.size(),
                         is_empty(sequence.rules_.view()) ? "" : ", or its token is banned")));
    return false;
  }
  tokens.push_back(token);
  if (std::ssize(tokens) <= sequence.prompt_length_) return true;  // of the model's start tokens
  if (std::ranges::count(sequence.generation_.stop_tokens, token) > 0) {
    sequence.finish_ = Finish::kStopToken;
  } else if (std::ssize(tokens) == sequence.last_length_) {
    sequence.finish_ = Finish::kMaxNewTokens;
  } else if (std::ssize(tokens) == rules_.max_length) {
    sequence.finish_ = Finish::kMaxLength;
  }
  if (sequence.generation_.on_token) {
    const Unlocked unlocked(lock);
    sequence.generation_.on_token(token);
  }
  return !round_should_end_ && next_ticket_ == served_ticket_ + 1;
}

// For the exception in flight.
void Scheduler::blame(std::span<const SequencePointer> sequences) {
  for (const SequencePointer& sequence : sequences) {
    if (sequence->finish_ != Finish::kNone) continue;
    sequence->is_suspect_ = sequences.size() > 1;
    if (sequence->is_suspect_) continue;
    sequence->finish_ = Finish::kFailed;
    sequence->failure_ = failure_at(sequence->now_.tokens.size());
  }
}

void Scheduler::retire_finished(Lock& lock) {
  const auto has_finished = [](const SequencePointer& sequence) {
    return sequence->finish_ != Finish::kNone;
  };
  for (auto found = std::ranges::find_if(running_, has_finished); found != running_.end();
       found = std::ranges::find_if(running_, has_finished)) {
    const SequencePointer sequence = *found;
    running_.erase(found);
    sequence->is_running_ = sequence->is_suspect_ = false;
    // The callback may start the sequence again.
    if (const auto on_finish = std::exchange(sequence->generation_, {}).on_finish) {
      const std::exception_ptr failure = sequence->failure_;
      sequence->is_in_on_finish_ = true;
      const Unlocked unlocked(lock);
      on_finish(failure);
    }
    sequence->is_in_on_finish_ = false;
    changed_.notify_all();
  }
}

}  // namespace reprise
