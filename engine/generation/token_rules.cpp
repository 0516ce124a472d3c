#include "engine/generation/token_rules.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {
namespace {

class RuleWriter {
 public:
  RuleWriter(const GenerationConfig& config, const RuleContext& context)
      : config_(config), context_(context) {}

  RuleList write() {
    force_tokens();
    ban_tokens();
    bias_sequences();
    for (const auto& [token, amount] : context_.logit_bias) add({.token = token, .bias = amount});
    ban_source_ngrams();
    list_.no_repeat_ngram = config_.no_repeat_ngram_size.value_or(0);
    list_.prompt_length = context_.prompt_length;
    return std::move(list_);
  }

 private:
  static int32_t narrow(int64_t length) {
    return static_cast<int32_t>(std::min<int64_t>(length, INT32_MAX));
  }

  /// Lists are often shared between models, and may name tokens that this one lacks.
  void add(const TokenRule& rule) {
    if (rule.token >= 0 && rule.token < context_.vocabulary && rule.from < rule.to)
      list_.rules.push_back(rule);
  }

  void ban(std::span<const int32_t> tokens, int64_t from, int64_t to) {
    for (const int32_t token : tokens)
      add({.token = token, .bias = minus_infinity(), .from = narrow(from), .to = narrow(to)});
  }

  void force(int32_t token, int64_t length) {
    require(token < context_.vocabulary, Status::kInvalidModel,
            "the configuration forces the token {}, but the vocabulary has ids from 0 to {}", token,
            context_.vocabulary - 1);
    add({.token = token, .forces = true, .from = narrow(length), .to = narrow(length + 1)});
  }

  std::optional<int64_t> last_length() const {
    if (context_.last_length) return context_.last_length;
    if (config_.max_new_tokens) return context_.prompt_length + *config_.max_new_tokens;
    return config_.max_length;
  }

  void force_tokens() {
    for (int64_t length = 1; length < std::ssize(context_.decoder_prompt); ++length) {
      for (const int32_t token : context_.decoder_prompt[length]) force(token, length);
    }
    std::optional<int64_t> eos_at;
    if (const std::optional<int64_t> last = last_length();
        config_.forced_eos_token && !context_.ignores_eos && last > context_.prompt_length) {
      eos_at = last.value_or(0) - 1;
      force(*config_.forced_eos_token, *eos_at);
    }
    if (forces_bos() && eos_at != 1) force(config_.forced_bos_token.value_or(0), 1);
  }

  bool forces_bos() const { return config_.forced_bos_token && context_.prompt_length == 1; }

  void ban_tokens() {
    const int64_t prompt = context_.prompt_length;
    ban(config_.suppress_tokens, 0, INT32_MAX);
    const int64_t first = prompt + (forces_bos() ? 1 : 0);
    ban(config_.begin_suppress_tokens, first, first + 1);
    ban(config_.eos_tokens, prompt,
        config_.min_new_tokens ? prompt + *config_.min_new_tokens : config_.min_length.value_or(0));
  }

  /// Stores tokens that rules take their prefixes from, and gives where they start.
  int32_t store(std::span<const int32_t> tokens) {
    list_.prefixes.insert(list_.prefixes.end(), tokens.begin(), tokens.end());
    return narrow(std::ssize(list_.prefixes) - std::ssize(tokens));
  }

  void bias(std::span<const int32_t> tokens, float amount) {
    if (tokens.empty()) return;
    const int32_t size = narrow(std::ssize(tokens));
    // As in transformers, a prefix is not matched against the sequence's first token.
    add({.token = tokens.back(),
         .bias = amount,
         .from = size,
         .prefix_start = store(tokens),
         .prefix_size = size - 1});
  }

  void bias_sequences() {
    for (const auto& [tokens, amount] : config_.sequence_bias) bias(tokens, amount);
    for (const std::vector<int32_t>& word : config_.bad_words) {
      const bool is_eos = word.size() == 1 && std::ranges::count(config_.eos_tokens, word[0]) > 0;
      if (!is_eos) bias(word, minus_infinity());
    }
  }

  void ban_source_ngrams() {
    const int32_t size = config_.encoder_no_repeat_ngram_size.value_or(0);
    if (size == 0) return;
    const int32_t start = store(context_.source);
    for (int32_t at = 0; at <= std::ssize(context_.source) - size; ++at) {
      add({.token = context_.source[at + size - 1],
           .bias = minus_infinity(),
           .prefix_start = start + at,
           .prefix_size = size - 1});
    }
  }

  const GenerationConfig& config_;
  const RuleContext& context_;
  RuleList list_;
};

}  // namespace

RuleList token_rules(const GenerationConfig& config, const RuleContext& context) {
  return RuleWriter(config, context).write();
}

}  // namespace reprise
