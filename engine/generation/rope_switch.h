#pragma once

#include "engine/generation/decoder_ports.h"

namespace reprise {

/// LongRoPE changes its rotary tables once a sequence is longer than some length, and keys that
/// were cached under the other tables are then of no use. Gives that length, or 0 if the decoder
/// has none below `max_length`.
int64_t find_rope_switch(const OnnxModel& file, const DecoderPorts& ports, int64_t max_length);

}  // namespace reprise
