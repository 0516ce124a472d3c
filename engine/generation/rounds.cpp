// The scheduler's use of the stepper.
#include <algorithm>
#include <utility>

#include "engine/generation/scheduler.h"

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

void Scheduler::logits(std::span<TokenSequence* const> sequences, std::span<float> rows) {
  const size_t width = rules_.vocabulary;
  require(rows.size() >= sequences.size() * width, kInvalid,
          "the logits need room for {} floats, but there is room for {}", sequences.size() * width,
          rows.size());
  Lock lock(mutex_);
  refuse_in_callback();
  std::vector<Snapshot> snapshots;
  std::vector<size_t> unknown;
  for (size_t row = 0; const TokenSequence* sequence : sequences) {
    require(std::ranges::count(sequences, sequence) == 1, kInvalid, "a sequence is given twice");
    Snapshot snapshot = runnable(*sequence);
    std::ranges::copy(sequence->logits_, rows.subspan(row * width).begin());
    if (sequence->logits_.empty()) {
      snapshots.push_back(std::move(snapshot));
      unknown.push_back(row);
    }
    ++row;
  }
  for (size_t at = 0; at < unknown.size(); ++at) sequences[unknown[at]]->now_ = snapshots[at];

  std::vector<float> computed(unknown.size() * width);
  const StepperHold hold(*this, lock);
  try {
    const Unlocked unlocked(lock);
    stepper_->logits(snapshots, computed);
  } catch (...) {
    const auto length = [](const Snapshot& snapshot) { return snapshot.tokens.size(); };
    std::rethrow_exception(failure_at(length(*std::ranges::max_element(snapshots, {}, length))));
  }
  for (size_t at = 0; at < unknown.size(); ++at) {
    const auto row = std::span(computed).subspan(at * width, width);
    std::ranges::copy(row, rows.subspan(unknown[at] * width).begin());
    TokenSequence& sequence = *sequences[unknown[at]];
    if (sequence.now_.tokens == snapshots[at].tokens)
      sequence.logits_.assign(row.begin(), row.end());
  }
}

void Scheduler::run_round(Lock& lock) {
  const StepperHold hold(*this, lock);
  retire_finished(lock);
  bool has_search = false;
  // A callback may start another sequence, so no iterator would last.
  for (size_t index = 0; index < running_.size(); ++index) {
    const SequencePointer sequence = running_[index];
    if (sequence->finish_ != Finish::kNone) continue;
    try {
      has_search |= sequence->search_.has_value();
      sequence->search_ ? step_search(lock, sequence) : ask_for_mask(lock, *sequence);
    } catch (...) {
      blame({&sequence, 1});
    }
  }
  round_should_end_ = false;
  const std::vector<SequencePointer> batch = next_batch();
  try {
    if (!batch.empty()) run_batch(lock, batch, has_search ? 1 : INT64_MAX);
  } catch (const JobError& error) {
    blame({&batch[error.job], 1});
  } catch (...) {
    blame(batch);
  }
  retire_finished(lock);
}

DecodeJob Scheduler::job_of(const TokenSequence& sequence) const {
  const Generation& generation = sequence.generation_;
  const int64_t last_length = std::min(sequence.last_length_, rules_.max_length);
  return {Snapshot(sequence.now_),
          generation.sampling,
          sequence.rules_,
          generation.stop_tokens,
          last_length - std::ssize(sequence.now_.tokens),
          generation.on_logprobs ? std::optional(generation.top_logprobs) : std::nullopt,
          sequence.has_begun_};
}

void Scheduler::step_search(Lock& lock, const SequencePointer& sequence) {
  BeamSearch& search = sequence->search_.value();
  {
    const Unlocked unlocked(lock);
    std::vector<float> logits(search.beams().size() * rules_.vocabulary);
    stepper_->logits(search.beams(), logits);
    search.step(logits);
  }
  if (!search.beams().empty()) return;
  for (const int32_t token : search.best()) deliver(lock, *sequence, Sampled{token});
}

void Scheduler::ask_for_mask(Lock& lock, TokenSequence& sequence) {
  std::vector<uint32_t>& mask = sequence.rules_.mask;
  if (!sequence.generation_.on_mask || !mask.empty()) return;
  mask.assign(ceil_div(rules_.vocabulary, 32), ~0U);
  if (std::ssize(sequence.now_.tokens) < sequence.rules_.prompt_length) return;
  const Unlocked unlocked(lock);
  sequence.generation_.on_mask(mask);
}

std::vector<Scheduler::SequencePointer> Scheduler::next_batch() const {
  std::vector<SequencePointer> batch;
  for (const SequencePointer& sequence : running_) {
    if (sequence->finish_ != Finish::kNone || sequence->search_) continue;
    if (sequence->is_suspect_) return {sequence};
    batch.push_back(sequence);
  }
  return batch;
}

void Scheduler::run_batch(Lock& lock, const std::vector<SequencePointer>& batch,
                          int64_t most_tokens) {
  std::vector<DecodeJob> jobs;
  for (const SequencePointer& sequence : batch) {
    DecodeJob& job = jobs.emplace_back(job_of(*sequence));
    const bool takes_one =
        std::exchange(sequence->is_suspect_, false) || sequence->generation_.on_mask;
    job.budget = std::min(job.budget, takes_one ? 1 : most_tokens);
  }
  const Unlocked unlocked(lock);
  stepper_->run(jobs, [&](size_t job, const Sampled& sampled) {
    Lock again(mutex_);
    return deliver(again, *batch[job], sampled);
  });
}

bool Scheduler::deliver(Lock& lock, TokenSequence& sequence, const Sampled& sampled) {
  if (sequence.finish_ != Finish::kNone) return false;
  const int32_t token = sampled.token;
  const Generation& generation = sequence.generation_;
  std::vector<int32_t>& tokens = sequence.now_.tokens;
  if (token == kNoToken) {
    sequence.finish_ = Finish::kFailed;
    sequence.failure_ = std::make_exception_ptr(
        Error(kBad, text("after {} tokens, every logit is NaN or minus infinity{}", tokens.size(),
                         is_empty(sequence.rules_.view()) ? "" : ", or its token is banned")));
    return false;
  }
  tokens.push_back(token);
  sequence.has_begun_ = true;
  sequence.logits_ = std::vector<float>();
  sequence.rules_.mask.clear();
  // It may be one of the model's start tokens.
  if (std::ssize(tokens) <= sequence.rules_.prompt_length) return true;
  if (std::ranges::count(generation.stop_tokens, token) > 0) {
    sequence.finish_ = Finish::kStopToken;
  } else if (std::ssize(tokens) == sequence.last_length_) {
    sequence.finish_ = Finish::kMaxNewTokens;
  } else if (std::ssize(tokens) == rules_.max_length) {
    sequence.finish_ = Finish::kMaxLength;
  }
  if (generation.on_logprobs) {
    const Unlocked unlocked(lock);
    generation.on_logprobs(sampled.logprobs);
  }
  if (generation.on_token && !sequence.is_abandoned_) {
    const Unlocked unlocked(lock);
    generation.on_token(token);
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
    sequence->is_running_ = sequence->is_suspect_ = sequence->has_begun_ = false;
    sequence->search_.reset();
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
