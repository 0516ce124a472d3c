#include <algorithm>

#include "engine/generation/decoder_runner.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

/// The file makes logits for every token that it is given, so a long prompt goes in parts.
constexpr int64_t kMostTokensAtOnce = 1024;

/// More would be no faster, since each sequence runs alone.
constexpr int kUsualSequences = 8;

class Stepwise final : public Stepper {
 public:
  Stepwise(const Decoders& decoders, const StepperLimits& limits)
      : decoders_(decoders),
        main_(decoders.main),
        most_sequences_(limits.max_sequences.value_or(kUsualSequences)) {
    if (decoders.first) first_.emplace(*decoders.first);
  }

  void logits(std::span<const Snapshot> sequences, std::span<float> rows) override {
    for (size_t done = 0; done < sequences.size();) {
      for (const auto& state : states_for(sequences.subspan(done))) {
        catch_up(*state, sequences[done], done);
        std::ranges::copy(state->logits, rows.subspan(done++ * state->logits.size()).begin());
      }
    }
  }

  void run(std::span<const DecodeJob> jobs, const OnToken& on_token) override {
    const std::vector<std::shared_ptr<State>> states = states_for(jobs);
    std::vector<Snapshot> sequences(jobs.begin(), jobs.begin() + std::ssize(states));
    bool goes_on = true;
    for (int64_t step = 1; goes_on; ++step) {
      for (size_t row = 0; row < states.size(); ++row) {
        const DecodeJob& job = jobs[row];
        State& state = *states[row];
        catch_up(state, sequences[row], row);
        const Sampled sampled = job.sample(state.logits, state.tokens);
        sequences[row].tokens.push_back(sampled.token);
        goes_on &= on_token(row, sampled) && !job.stops_at(sampled.token) &&
                   step < decoders_.budget_of(job);
      }
    }
  }

  bool is_in_place() const override { return false; }

 private:
  /// What has been computed of a sequence. Nothing is known of what the caches mean, so they
  /// cannot be cut.
  struct State {
    std::weak_ptr<const Encoded> source;
    std::vector<int32_t> tokens;
    CacheTensors caches;
    std::vector<float> logits;
  };

  /// The one that has the most of the sequence, or null.
  std::shared_ptr<State> best_state(const Snapshot& sequence) const {
    std::shared_ptr<State> best;
    for (const std::shared_ptr<State>& state : kept_) {
      const bool is_prefix =
          std::ranges::mismatch(state->tokens, sequence.tokens).in1 == state->tokens.end();
      if (is_prefix && state->source.lock() == sequence.source &&
          (!best || state->tokens.size() > best->tokens.size()))
        best = state;
    }
    return best;
  }

  /// For as many of the first sequences as may run at once. Forks get copies.
  template <class Sequence>
  std::vector<std::shared_ptr<State>> states_for(std::span<const Sequence> sequences) {
    std::vector<std::shared_ptr<State>> states;
    for (const Snapshot& sequence : sequences.first(std::min(sequences.size(), most_sequences_)))
      states.push_back(best_state(sequence));
    std::erase_if(kept_, [&](const std::shared_ptr<State>& state) {
      return state->source.expired() || std::ranges::count(states, state) > 0;
    });
    kept_.resize(std::min(kept_.size(), most_sequences_ - states.size()));
    for (auto state = states.begin(); state != states.end(); ++state) {
      if (!*state) {
        *state = std::make_shared<State>(sequences[state - states.begin()].source);
      } else if (std::count(states.begin(), state, *state) > 0) {
        *state = std::make_shared<State>(**state);
        for (auto& [name, tensor] : (*state)->caches)
          tensor = tensor.copy(decoders_.main.model->residency());
      }
    }
    kept_.insert(kept_.begin(), states.begin(), states.end());
    return states;
  }

  void catch_up(State& state, const Snapshot& sequence, size_t job) {
    const int64_t length = std::ssize(sequence.tokens);
    if (std::ssize(state.tokens) == length) return;
    if (!main_.ports().takes_past() ||
        decoders_.is_past_switch(length) != decoders_.is_past_switch(std::ssize(state.tokens)))
      state = {state.source};
    try {
      while (std::ssize(state.tokens) < length) advance(state, sequence);
    } catch (const Error& error) {
      state = {};
      throw JobError(job, error);
    } catch (...) {
      state = {};
      throw;
    }
  }

  void advance(State& state, const Snapshot& sequence) {
    const int64_t past = std::ssize(state.tokens);
    DecoderRunner& decoder = past == 0 && first_ ? *first_ : main_;
    const int64_t count = std::min(std::ssize(sequence.tokens) - past,
                                   decoders_.most_tokens(past, kMostTokensAtOnce));
    const auto tokens = std::span(sequence.tokens).subspan(past, count);
    state.logits = decoder.run(tokens, past, sequence.encoded(), state.caches);
    state.tokens.insert(state.tokens.end(), tokens.begin(), tokens.end());
  }

  Decoders decoders_;
  DecoderRunner main_;
  std::optional<DecoderRunner> first_;
  size_t most_sequences_;
  std::vector<std::shared_ptr<State>> kept_;  // most recently used first
};

}  // namespace

std::unique_ptr<Stepper> make_stepwise(const Decoders& decoders, const StepperLimits& limits,
                                       std::string_view why) {
  log(LogLevel::kInfo, "generating step by step, which is slower, because {}", why);
  return std::make_unique<Stepwise>(decoders, limits);
}

}  // namespace reprise
