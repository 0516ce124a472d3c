#pragma once

#include "loaders/onnx/model.h"

namespace reprise {

/// Whether it takes `inputs_embeds`, as the language model of a multimodal export does.
bool takes_embeddings(const OnnxModel& decoder);

/// Puts the graph that makes them before the decoder's, which then takes `input_ids`. That graph's
/// other inputs, such as an image's features, are empty.
void join_embedding(OnnxModel& decoder, const OnnxModel& embedding);

}  // namespace reprise
