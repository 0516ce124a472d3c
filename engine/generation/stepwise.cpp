#include <algorithm>

#include "engine/generation/decoder_runner.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

/// The file makes logits for every token that it is given, so a long prompt goes in parts.
constexpr int64_t kMostTokensAtOnce = 1024;

class Stepwise final : public Stepper {
 public:
  Stepwise(const Decoders& decoders, const StepperLimits& limits)
      : decoders_(decoders), main_(decoders.main), slots_(limits.max_sequences) {
    if (decoders.first) first_.emplace(*decoders.first);
  }

  void reset(int slot, const Encoded* encoded) override {
    truncate(slot, 0);
    slots_[slot].encoded = encoded != nullptr ? std::optional(*encoded) : std::nullopt;
  }

  // Nothing is known of what the caches mean, so they cannot be cut. The next feed makes them anew.
  void truncate(int slot, int64_t length) override {
    Slot& state = slots_[slot];
    state.tokens.resize(length);
    if (length < state.cached || length == 0) state.forget();
  }

  void prefill(int slot, std::span<const int32_t> tokens) override {
    Slot& state = slots_[slot];
    state.tokens.insert(state.tokens.end(), tokens.begin(), tokens.end());
    if (!main_.ports().takes_past()) state.forget();
    try {
      while (state.cached < std::ssize(state.tokens)) advance(state);
    } catch (const Error& error) {
      throw SlotError(slot, error);
    }
  }

  void decode(std::span<const int> slots, std::span<const int32_t> tokens) override {
    for (size_t row = 0; row < slots.size(); ++row) prefill(slots[row], tokens.subspan(row, 1));
  }

  void logits(int slot, std::span<float> logits) override {
    std::ranges::copy(slots_[slot].logits, logits.begin());
  }

  void run(std::span<const DecodeJob> jobs, const OnToken& on_token) override {
    std::vector<int32_t> latest(jobs.size());
    bool goes_on = true;
    for (int64_t round = 0; goes_on; ++round) {
      for (size_t row = 0; row < jobs.size(); ++row) {
        const DecodeJob& job = jobs[row];
        int32_t& token = latest[row];
        if (round == 0) token = job.tokens.back();
        if (round > 0 || job.is_pending) prefill(job.slot, {&token, 1});
        token = sample(slots_[job.slot].logits, slots_[job.slot].tokens, job.sampling, job.rules);
        goes_on &= on_token(job.slot, token) && !job.ends_with(token, round + 1);
      }
    }
  }

  bool is_in_place() const override { return false; }

 private:
  struct Slot {
    std::optional<Encoded> encoded;
    std::vector<int32_t> tokens;
    /// How many of the tokens the caches cover.
    int64_t cached = 0;
    CacheTensors caches;
    std::vector<float> logits;

    void forget() {
      cached = 0;
      for (auto& [name, tensor] : caches) tensor.clear();
    }
  };

  void advance(Slot& slot) {
    DecoderRunner& decoder = slot.cached == 0 && first_ ? *first_ : main_;
    const int64_t count = std::min(std::ssize(slot.tokens) - slot.cached,
                                   decoders_.most_tokens(slot.cached, kMostTokensAtOnce));
    const auto tokens = std::span<const int32_t>(slot.tokens).subspan(slot.cached, count);
    slot.logits =
        decoder.run(tokens, slot.cached, slot.encoded ? &*slot.encoded : nullptr, slot.caches);
    slot.cached += std::ssize(tokens);
  }

  Decoders decoders_;
  DecoderRunner main_;
  std::optional<DecoderRunner> first_;
  std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<Stepper> make_stepwise(const Decoders& decoders, const StepperLimits& limits,
                                       std::string_view why) {
  log(LogLevel::kInfo, "generating step by step, which is slower, because {}", why);
  return std::make_unique<Stepwise>(decoders, limits);
}

}  // namespace reprise
