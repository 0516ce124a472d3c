#include "engine/generation/decoder_config.h"

#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "runtime/error.h"
#include "runtime/files.h"

namespace reprise {
namespace {

using Json = nlohmann::json;
using Keys = std::initializer_list<const char*>;

/// Null where the key is missing.
const Json& member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

int32_t whole_number(const Json& value, const char* key) {
  require(value.is_number_unsigned() && value <= std::numeric_limits<int32_t>::max(),
          Status::kInvalidModel, "'{}' must be a whole number from 0 to 2147483647", key);
  return value.get<int32_t>();
}

/// From the first of the keys that has a value: architectures spell the same setting differently.
template <class T>
void read_number(const Json& object, Keys keys, std::optional<T>& number) {
  for (const char* key : keys) {
    const Json& value = member(object, key);
    // Some configurations write "none" as -1, and a size that differs by layer as a list.
    if (value.is_null() || value == -1 || value.is_array()) continue;
    number = whole_number(value, key);
    return;
  }
}

void read_special_tokens(const Json& object, DecoderConfig& config) {
  read_number(object, {"decoder_start_token_id"}, config.start_token);
  const Json& ends = member(object, "eos_token_id");
  if (ends.is_null() || ends == -1) return;
  config.stop_tokens.clear();
  // A number iterates as a list of itself.
  for (const Json& end : ends) config.stop_tokens.push_back(whole_number(end, "eos_token_id"));
}

void read_transformers(const Json& root, DecoderConfig& config) {
  read_special_tokens(root, config);
  read_number(root, {"vocab_size"}, config.vocabulary);
  read_number(root, {"max_target_positions", "max_position_embeddings"}, config.most_positions);
  // T5 has an n_positions too, but its positions are relative and have no end.
  if (!root.contains("relative_attention_num_buckets"))
    read_number(root, {"n_positions"}, config.most_positions);

  std::optional<int64_t> width;
  read_number(root, {"hidden_size", "d_model", "n_embd"}, width);
  read_number(root, {"decoder_attention_heads", "num_attention_heads", "num_heads", "n_head"},
              config.cache_heads);
  if (width && config.cache_heads > 0) config.head_width = *width / config.cache_heads.value_or(1);
  read_number(root, {"head_dim", "d_kv"}, config.head_width);
  read_number(root, {"num_key_value_heads"}, config.cache_heads);
}

void read_genai(const Json& root, DecoderConfig& config) {
  const Json& model = member(root, "model");
  const Json& decoder = member(model, "decoder");
  read_special_tokens(model, config);
  read_number(model, {"vocab_size"}, config.vocabulary);
  read_number(model, {"context_length"}, config.most_positions);
  read_number(decoder, {"head_size"}, config.head_width);
  read_number(decoder, {"num_key_value_heads"}, config.cache_heads);
  if (const Json& file = member(decoder, "filename"); file.is_string())
    config.decoder_file = file.get<std::string>();
}

Json parse_object(std::string_view contents) {
  // Python's json module writes these, though JSON has no such values.
  std::string strict(contents);
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    for (size_t at = 0; (at = strict.find(word, at)) != std::string::npos;)
      strict.replace(at, word.size(), "null");
  }
  try {
    Json root = Json::parse(strict);
    require(root.is_object(), Status::kInvalidModel, "it is not a JSON object");
    return root;
  } catch (const Json::exception& error) {
    fail(Status::kInvalidModel, "{}", error.what());
  }
}

}  // namespace

DecoderConfig read_decoder_config(const std::string& folder) {
  DecoderConfig config;
  for (const auto& file :
       {std::pair("config.json", &read_transformers), std::pair("genai_config.json", &read_genai),
        std::pair("generation_config.json", &read_special_tokens)}) {
    const std::string path = std::filesystem::path(folder) / file.first;
    // A link to nothing, as in a copy of the Hub's cache, is an error and not an absence.
    std::error_code unreadable;
    if (!std::filesystem::exists(std::filesystem::symlink_status(path, unreadable))) continue;
    const MappedFile contents = map_file(path);
    with_context(path, [&] { file.second(parse_object(contents.view()), config); });
  }
  return config;
}

}  // namespace reprise
