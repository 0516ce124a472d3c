#pragma once

#include "engine/model.h"

namespace reprise {

/// Why requests that are shaped like `inputs`, but for their first dimension, may not be stacked
/// into one of up to `most_rows` rows; or nothing if they may. This lowers the model afresh.
std::optional<std::string> obstacle_to_batching(const Model& model,
                                                std::span<const InputView> inputs,
                                                int64_t most_rows);

}  // namespace reprise
