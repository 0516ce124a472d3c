#pragma once

#include <span>

#include "ops/sample/device/sampling.h"

namespace reprise {

/// Fails with kInvalidArgument on a setting that is out of range.
void check_sampling(const Sampling& sampling);

/// Draws the token that follows `sequence`, whose ids are all indices of `logits`. May return
/// kNoToken.
int32_t sample(std::span<const float> logits, std::span<const int32_t> sequence,
               const Sampling& sampling);

}  // namespace reprise
