#pragma once

#include "engine/generation/stepper.h"

namespace reprise {

/// Keeps the caches where they are, and runs every step of every sequence on one graph. Fails, and
/// says why, if the decoder does not allow that.
std::unique_ptr<Stepper> make_in_place(const Decoders& decoders, const StepperLimits& limits);

}  // namespace reprise
