#include "engine/generation/stepper.h"

#include <algorithm>

#include "engine/generation/in_place/in_place.h"
#include "engine/generation/stepwise.h"

namespace reprise {

bool Turn::ends_with(int32_t token, int64_t count) const {
  return token == kNoToken || count >= budget || std::ranges::count(stop_tokens, token) > 0;
}

void read_logits(Device& device, DType dtype, const void* row, std::span<float> logits) {
  const Tensor stored(dtype, {std::ssize(logits)});
  device.copy(stored.data(), row, stored.bytes());
  visit_dtype(dtype, [&]<class T>(T) {
    std::transform(stored.data_as<T>(), stored.data_as<T>() + logits.size(), logits.begin(),
                   [](T logit) { return convert<float>(logit); });
  });
}

std::unique_ptr<Stepper> make_stepper(const Decoders& decoders, const StepperLimits& limits) {
  if (limits.stepwise) return make_stepwise(decoders, limits, "the option 'stepwise' is set");
  try {
    return make_in_place(decoders, limits);
  } catch (const Error& error) {
    if (error.status() == Status::kOutOfMemory || error.status() == Status::kDeviceLost) throw;
    return make_stepwise(decoders, limits, error.what());
  }
}

}  // namespace reprise
