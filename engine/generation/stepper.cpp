#include "engine/generation/stepper.h"

#include "engine/generation/stepwise.h"

namespace reprise {

std::unique_ptr<Stepper> make_stepper(const Decoders& decoders, const StepperLimits& limits) {
  if (limits.stepwise) return make_stepwise(decoders, limits, "the option 'stepwise' is set");
  return make_stepwise(decoders, limits, "its cache pattern is not recognised");
}

}  // namespace reprise
