#pragma once

#include "engine/generation/generation_config.h"

namespace reprise {

/// What an exporter's configuration files say about a decoder, and its ONNX file may not.
struct DecoderConfig {
  std::optional<int64_t> vocabulary, kv_heads, head_size, most_positions;
  /// File names, or empty.
  std::string decoder_file, encoder_file, embedding_file;
  GenerationConfig generation;
};

/// Reads those of config.json, genai_config.json and generation_config.json that the folder has.
/// A later one overrides an earlier.
DecoderConfig read_decoder_config(const std::string& folder);

}  // namespace reprise
