// The tokens with which an encoder-decoder model's output begins, where its caller gives none.
#pragma once

#include "engine/generation/generation_config.h"

namespace reprise {

/// For each position, the tokens among which the model picks. Only a language that is to be
/// detected has more than one.
using DecoderPrompt = std::vector<std::vector<int32_t>>;

/// What a caller asks of Whisper. Where one is empty, the model's files decide.
struct SpeechTask {
  std::string language, task;

  bool operator==(const SpeechTask&) const = default;
};

/// Empty if the files give no start token. Fails with kInvalidArgument if the model does not have
/// that language or task.
DecoderPrompt decoder_prompt_for(const GenerationConfig& config, const SpeechTask& asked);

}  // namespace reprise
