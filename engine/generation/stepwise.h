#pragma once

#include "engine/generation/stepper.h"

namespace reprise {

/// Runs any decoder as its file is written: one request for each step of each sequence, whose
/// presents stay on the device as the next step's pasts. Logs `why` it is used.
std::unique_ptr<Stepper> make_stepwise(const Decoders& decoders, const StepperLimits& limits,
                                       std::string_view why);

}  // namespace reprise
