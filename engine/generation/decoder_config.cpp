#include "engine/generation/decoder_config.h"

#include <filesystem>

#include "engine/generation/config_file.h"
#include "runtime/files/model_folder.h"
#include "runtime/support/error.h"

namespace reprise {
namespace {

void read_special_tokens(const Json& object, GenerationConfig& config) {
  read_token(object, "decoder_start_token_id", config.start_token);
  const Json& ends = member(object, "eos_token_id");
  if (ends.is_null() || ends == -1) return;
  config.eos_tokens.clear();
  // A number iterates as a list of itself.
  for (const Json& end : ends) config.eos_tokens.push_back(whole_number(end, "eos_token_id"));
}

/// A model of several parts keeps its decoder's settings one level down.
Json with_decoder_settings(const Json& root) {
  Json all = Json::object();
  for (const char* part : {"text_config", "generator", "decoder"}) {
    if (member(root, part).is_object()) all = member(root, part);
  }
  for (const auto& [key, value] : root.items()) {
    if (!value.is_null()) all[key] = value;
  }
  return all;
}

void read_transformers(const Json& root, DecoderConfig& config) {
  read_special_tokens(root, config.generation);
  read_number(root, {"vocab_size"}, config.vocabulary);
  read_number(root, {"max_target_positions", "max_position_embeddings"}, config.most_positions);
  // T5 has an n_positions too, but its positions are relative and have no end.
  if (!root.contains("relative_attention_num_buckets"))
    read_number(root, {"n_positions"}, config.most_positions);

  std::optional<int64_t> width;
  read_number(root, {"hidden_size", "d_model", "n_embd"}, width);
  read_number(root, {"decoder_attention_heads", "num_attention_heads", "num_heads", "n_head"},
              config.kv_heads);
  if (width && config.kv_heads > 0) config.head_size = *width / config.kv_heads.value_or(1);
  read_number(root, {"head_dim", "d_kv"}, config.head_size);
  read_number(root, {"num_key_value_heads"}, config.kv_heads);
}

std::string file_name(const Json& part) {
  const Json& value = member(part, "filename");
  const std::string name = value.is_string() ? value.get<std::string>() : "";
  return name.empty() ? name : path_within_folder(name);
}

/// For providers with no If, LongRoPE's two tables are joined, and only an option says where.
std::optional<int64_t> first_rotary_table_rows(const Json& decoder) {
  for (const Json& provider : member(member(decoder, "session_options"), "provider_options")) {
    for (const Json& options : provider) {
      for (const char* key : {"multiRotaryCacheConcatOffset", "multi_rotary_cache_concat_offset"}) {
        if (const Json& rows = member(options, key); rows.is_string())
          return whole_number(Json::parse(rows.get<std::string>(), nullptr, false), key);
      }
    }
  }
  return std::nullopt;
}

void read_genai(const Json& root, DecoderConfig& config) {
  const Json& model = member(root, "model");
  const Json& decoder = member(model, "decoder");
  read_special_tokens(model, config.generation);
  read_number(model, {"vocab_size"}, config.vocabulary);
  read_number(model, {"context_length"}, config.most_positions);
  read_number(decoder, {"head_size"}, config.head_size);
  read_number(decoder, {"num_key_value_heads"}, config.kv_heads);
  config.decoder_file = file_name(decoder);
  config.encoder_file = file_name(member(model, "encoder"));
  config.embedding_file = file_name(member(model, "embedding"));
  if (const std::optional<int64_t> rows = first_rotary_table_rows(decoder))
    config.most_positions = rows;
  read_generation_settings(member(root, "search"), config.generation);
}

}  // namespace

DecoderConfig read_decoder_config(const std::string& folder) {
  const auto read = [&](const char* name, const std::function<void(const Json&)>& take) {
    const std::string path = std::filesystem::path(folder) / name;
    if (const Json root = read_config_file(path); !root.is_null())
      with_context(path, [&] { take(root); });
  };
  DecoderConfig config;
  GenerationConfig& generation = config.generation;
  std::optional<int32_t> bos_token;
  std::error_code unreadable;
  const bool has_own_file =
      std::filesystem::exists(std::filesystem::path(folder) / "generation_config.json", unreadable);

  read("config.json", [&](const Json& file) {
    const Json root = with_decoder_settings(file);
    read_transformers(root, config);
    read_number(root, {"bos_token_id"}, bos_token);
    // Older models keep these here. Of a newer one's stale copies, transformers heeds only
    // Whisper's.
    if (!has_own_file) {
      read_generation_settings(root, generation);
    } else if (root.contains("num_mel_bins")) {
      read_generation_settings({{"forced_decoder_ids", member(root, "forced_decoder_ids")}},
                               generation);
    }
  });
  read("genai_config.json", [&](const Json& root) { read_genai(root, config); });
  read("generation_config.json", [&](const Json& root) {
    read_special_tokens(root, generation);
    read_number(root, {"bos_token_id"}, bos_token);
    read_generation_settings(root, generation);
  });
  if (!config.encoder_file.empty() && !generation.start_token) {
    read("tokenizer.json", [&](const Json& root) {
      read_speech_tokens(root, config.vocabulary.value_or(0), generation);
    });
  }
  if (!generation.start_token) generation.start_token = bos_token;
  return config;
}

}  // namespace reprise
