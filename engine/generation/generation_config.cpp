#include "engine/generation/generation_config.h"

#include "engine/generation/config_file.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

void expect_form(bool is_right, const char* key, const char* form) {
  require(is_right, Status::kInvalidModel, "'{}' must be {}", key, form);
}

float real_number(const Json& value, const char* key) {
  expect_form(value.is_number(), key, "a number");
  return value.get<float>();
}

/// A number iterates as a list of itself. OpenAI's Whisper lists -1, which is no token.
std::vector<int32_t> token_list(const Json& list, const char* key) {
  std::vector<int32_t> tokens;
  for (const Json& token : list) {
    if (token != -1) tokens.push_back(whole_number(token, key));
  }
  return tokens;
}

std::map<std::string, int32_t> named_tokens(const Json& object, const char* key) {
  expect_form(object.is_object(), key, "an object");
  std::map<std::string, int32_t> tokens;
  for (const auto& [name, token] : object.items()) tokens[name] = whole_number(token, key);
  return tokens;
}

/// Calls `read(value, key)` if the key has a value.
template <class Read>
void if_set(const Json& settings, const char* key, const Read& read) {
  if (const Json& value = member(settings, key); !value.is_null()) read(value, key);
}

/// Replaces `items` with `read(first, second, key)` of each pair that the key lists.
template <class Items, class Read>
void read_pairs(const Json& settings, const char* key, Items& items, const Read& read) {
  if (member(settings, key).is_null()) return;
  items.clear();
  for (const Json& pair : member(settings, key)) {
    expect_form(pair.is_array() && pair.size() == 2, key, "a list of pairs");
    const auto [first, second] = read(pair[0], pair[1], key);
    items[first] = second;
  }
}

void read_sampling(const Json& settings, Sampling& sampling) {
  const auto read_real = [&](const char* key, float& number) {
    if (const Json& value = member(settings, key); !value.is_null())
      number = real_number(value, key);
  };
  read_real("repetition_penalty", sampling.repetition_penalty);
  const Json& samples = member(settings, "do_sample");
  if (samples.is_null()) return;
  expect_form(samples.is_boolean() || samples.is_number(), "do_sample", "true or false");
  sampling = {.repetition_penalty = sampling.repetition_penalty};
  if (samples == false || samples == 0) return;

  constexpr int32_t kUsualTopK = 50;  // transformers' own default
  std::optional<int32_t> top_k;
  read_number(settings, {"top_k"}, top_k);
  sampling.top_k = top_k.value_or(member(settings, "top_k") == -1 ? 0 : kUsualTopK);
  sampling.temperature = 1;
  read_real("temperature", sampling.temperature);
  read_real("top_p", sampling.top_p);
  read_real("min_p", sampling.min_p);
  if (sampling.top_p == 0) sampling.top_p = 1;  // as ONNX Runtime GenAI takes it
}

void read_beams(const Json& settings, BeamSettings& beams) {
  using enum BeamSettings::Stop;
  if_set(settings, "num_beams", [&](const Json& count, const char* key) {
    beams.count = std::max(whole_number(count, key), 1);
  });
  if_set(settings, "length_penalty", [&](const Json& power, const char* key) {
    beams.length_penalty = real_number(power, key);
  });
  if_set(settings, "early_stopping", [&](const Json& stop, const char* key) {
    expect_form(stop.is_boolean() || stop == "never", key, "true, false or \"never\"");
    beams.stop = stop == "never" ? kCertain : stop == true ? kEarly : kLikely;
  });
}

void read_bans(const Json& settings, GenerationConfig& config) {
  if_set(settings, "suppress_tokens", [&](const Json& list, const char* key) {
    config.suppress_tokens = token_list(list, key);
  });
  if_set(settings, "begin_suppress_tokens", [&](const Json& list, const char* key) {
    config.begin_suppress_tokens = token_list(list, key);
  });
  if_set(settings, "bad_words_ids", [&](const Json& words, const char* key) {
    config.bad_words.clear();
    for (const Json& word : words) config.bad_words.push_back(token_list(word, key));
  });
  read_pairs(settings, "sequence_bias", config.sequence_bias,
             [](const Json& tokens, const Json& bias, const char* key) {
               return std::pair(token_list(tokens, key), real_number(bias, key));
             });
  read_number(settings, {"min_length"}, config.min_length);
  read_number(settings, {"min_new_tokens"}, config.min_new_tokens);
  read_number(settings, {"no_repeat_ngram_size"}, config.no_repeat_ngram_size);
  read_number(settings, {"encoder_no_repeat_ngram_size"}, config.encoder_no_repeat_ngram_size);
}

void read_forced_tokens(const Json& settings, GenerationConfig& config) {
  read_token(settings, "forced_bos_token_id", config.forced_bos_token);
  if_set(settings, "forced_eos_token_id", [&](const Json& list, const char* key) {
    // Several tie, and the lowest id wins a tie.
    if (const std::vector<int32_t> tokens = token_list(list, key); !tokens.empty())
      config.forced_eos_token = std::ranges::min(tokens);
  });
  read_number(settings, {"max_length"}, config.max_length);
  read_number(settings, {"max_new_tokens"}, config.max_new_tokens);
  read_pairs(settings, "forced_decoder_ids", config.forced_decoder_ids,
             [](const Json& position, const Json& token, const char* key) {
               return std::pair(
                   whole_number(position, key),
                   token.is_null() ? std::nullopt : std::optional(whole_number(token, key)));
             });
}

void read_speech(const Json& settings, GenerationConfig& config) {
  read_number(settings, {"no_timestamps_token_id"}, config.no_timestamps_token);
  if (member(settings, "is_multilingual") == false) return;
  if_set(settings, "lang_to_id",
         [&](const Json& names, const char* key) { config.languages = named_tokens(names, key); });
  if_set(settings, "task_to_id",
         [&](const Json& names, const char* key) { config.tasks = named_tokens(names, key); });
  if (config.languages.empty()) return;
  for (const auto& [key, choice] :
       {std::pair("language", &config.language), std::pair("task", &config.task)}) {
    const Json& value = member(settings, key);
    const Json& name = value.is_array() && value.size() == 1 ? value[0] : value;
    expect_form(name.is_null() || name.is_string(), key, "a string");
    if (name.is_string()) *choice = name.get<std::string>();
  }
}

void log_unapplied(const Json& settings) {
  using Neutral = std::pair<const char*, Json>;
  for (const auto& [key, neutral] :
       {Neutral("return_timestamps", false), Neutral("num_beam_groups", 1), Neutral("typical_p", 1),
        Neutral("top_h", 0), Neutral("epsilon_cutoff", 0), Neutral("eta_cutoff", 0),
        Neutral("guidance_scale", 1), Neutral("encoder_repetition_penalty", 1),
        Neutral("exponential_decay_length_penalty", 0)}) {
    if (const Json& value = member(settings, key); !value.is_null() && value != neutral)
      log(LogLevel::kWarning, "the model's setting '{}' is not applied", key);
  }
}

}  // namespace

void read_generation_settings(const Json& settings, GenerationConfig& config) {
  read_sampling(settings, config.sampling);
  read_beams(settings, config.beams);
  read_bans(settings, config);
  read_forced_tokens(settings, config);
  read_speech(settings, config);
  log_unapplied(settings);
}

void read_speech_tokens(const Json& tokenizer, int64_t vocabulary, GenerationConfig& config) {
  std::map<std::string, int32_t> added;
  for (const Json& token : member(tokenizer, "added_tokens")) {
    if (const Json& name = member(token, "content"); name.is_string())
      added[name.get<std::string>()] = whole_number(member(token, "id"), "id");
  }
  const auto find = [&](const char* name) {
    return added.contains(name) ? std::optional(added[name]) : std::nullopt;
  };
  const std::optional<int32_t> start = find("<|startoftranscript|>");
  const std::optional<int32_t> translate = find("<|translate|>");
  const std::optional<int32_t> transcribe = find("<|transcribe|>");
  if (!start || !translate || !transcribe) return;
  config.start_token = start;
  config.no_timestamps_token = find("<|notimestamps|>");

  // An English-only model's tokenizer has the languages too. OpenAI tells the two by this size.
  constexpr int64_t kLeastMultilingualVocabulary = 51865;
  if (vocabulary < kLeastMultilingualVocabulary) return;
  config.tasks = {{"translate", *translate}, {"transcribe", *transcribe}};
  config.forced_decoder_ids = {{1, std::nullopt}, {2, transcribe}};
  for (const auto& [name, token] : added) {
    if (*start < token && token < *translate) config.languages[name] = token;
  }
}

}  // namespace reprise
