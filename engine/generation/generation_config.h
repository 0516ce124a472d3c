#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "ops/primitives/sample/device/sampling.h"

namespace reprise {

struct BeamSettings {
  enum class Stop {
    kLikely,  // when no running beam is ahead at its present length
    kEarly,   // when there are `count` finished ones
    kCertain,
  };

  int32_t count = 1;
  float length_penalty = 1;
  Stop stop = Stop::kLikely;
};

/// What a model's files say about which tokens may come, under the names that transformers gives.
struct GenerationConfig {
  /// Greedy, unless they say do_sample.
  Sampling sampling;
  BeamSettings beams;
  std::vector<int32_t> eos_tokens, suppress_tokens, begin_suppress_tokens;
  std::vector<std::vector<int32_t>> bad_words;
  /// The last of the tokens gains the bias where it would follow the others.
  std::map<std::vector<int32_t>, float> sequence_bias;
  std::optional<int32_t> forced_bos_token, forced_eos_token;
  std::optional<int32_t> min_length, min_new_tokens, max_length, max_new_tokens;
  std::optional<int32_t> no_repeat_ngram_size, encoder_no_repeat_ngram_size;

  // What an encoder-decoder's output begins with.
  std::optional<int32_t> start_token;
  /// By position. Whisper leaves its language open.
  std::map<int32_t, std::optional<int32_t>> forced_decoder_ids;
  /// Whisper's, by names such as "<|fr|>" and "translate". An English-only model has neither.
  std::map<std::string, int32_t> languages, tasks;
  std::optional<int32_t> no_timestamps_token;
  /// Those that the files choose, or empty.
  std::string language, task;
};

/// Sets what `settings` has a value for, but for the start and end-of-text tokens.
void read_generation_settings(const nlohmann::json& settings, GenerationConfig& config);
/// For a Whisper whose exporter left its special tokens only in `tokenizer`.
void read_speech_tokens(const nlohmann::json& tokenizer, int64_t vocabulary,
                        GenerationConfig& config);

}  // namespace reprise
