#pragma once

#include <string>

#include "engine/generation/decoder_config.h"

namespace reprise {

/// The paths of a model's parts. Those that are not there are empty.
struct DecoderFiles {
  std::string decoder, first_step, encoder, embedding;
  DecoderConfig config;
};

/// `path` is an exporter's folder, or a decoder's file, whose companions are looked for beside it.
DecoderFiles find_decoder_files(const std::string& path);

}  // namespace reprise
