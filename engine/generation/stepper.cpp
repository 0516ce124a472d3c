#include "engine/generation/stepper.h"

#include <algorithm>

namespace reprise {

// An exporter that writes a branch or a file for later steps traces it with one new token, and may
// leave out the causal mask, whatever sizes the file admits.
int64_t Decoders::most_tokens(int64_t past, int64_t part) const {
  const bool has_later_steps = first || main.ports.use_cache_branch;
  if ((past == 0 && first ? *first : main).ports.takes_one_token || (has_later_steps && past > 0))
    return 1;
  if (!main.ports.takes_past() || has_later_steps) return INT64_MAX;
  return std::max(part, rope_switch + 1 - past);
}

int64_t Decoders::budget_of(const DecodeJob& job) const {
  const int64_t room = rope_switch + 1 - std::ssize(job.tokens);
  return room > 0 ? std::min(job.budget, room) : job.budget;
}

bool DecodeJob::stops_at(int32_t token) const {
  return token == kNoToken || std::ranges::count(stop_tokens, token) > 0;
}

Sampled DecodeJob::sample(std::span<const float> logits, std::span<const int32_t> sequence) const {
  const int32_t token = reprise::sample(logits, sequence, sampling, rules);
  if (token == kNoToken || !top_logprobs) return {token};
  return {token, logprobs_of(token, logits, *top_logprobs)};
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
