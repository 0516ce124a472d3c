// Turns a model's settings into the rules that each sampled token of one generation obeys.
#pragma once

#include "engine/generation/decoder_prompt.h"
#include "ops/primitives/sample/sample.h"

namespace reprise {

/// What a generation's rules depend on, besides the model.
struct RuleContext {
  int64_t vocabulary = 0;
  /// Empty where the caller gave the prompt.
  DecoderPrompt decoder_prompt;
  int64_t prompt_length = 0;
  /// The length at which the caller's max_new_tokens ends it, if that was given.
  std::optional<int64_t> last_length;
  bool ignores_eos = false;
  /// The encoder's ids, or a decoder's prompt.
  std::span<const int32_t> source;
  std::span<const TokenScore> logit_bias;
};

/// They are those of transformers' generate().
RuleList token_rules(const GenerationConfig& config, const RuleContext& context);

}  // namespace reprise
