#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace reprise {

/// What an exporter's configuration files say about a decoder, and its ONNX file may not.
struct DecoderConfig {
  std::optional<int64_t> vocabulary, cache_heads, head_width, most_positions;
  /// What an encoder-decoder's output begins with.
  std::optional<int32_t> start_token;
  std::vector<int32_t> stop_tokens;
  /// The decoder's file name, or empty.
  std::string decoder_file;
};

/// Reads those of config.json, genai_config.json and generation_config.json that the folder has.
/// A later one overrides an earlier.
DecoderConfig read_decoder_config(const std::string& folder);

}  // namespace reprise
