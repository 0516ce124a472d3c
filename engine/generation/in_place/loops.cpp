// The two ways to repeat a decode step and a sample.
#include <algorithm>

#include "engine/generation/in_place/in_place.h"

namespace reprise {

void InPlace::run(std::span<const DecodeJob> jobs, const OnToken& on_token) {
  const auto is_in_reach = [&](const DecodeJob& job) { return reach(job.slot) > 0; };
  if (!residency_.device.is_cpu() && std::ranges::all_of(jobs, is_in_reach)) {
    loop_on_device(jobs, on_token);
  } else {
    loop_on_host(jobs, on_token);
  }
}

void InPlace::loop_on_device(std::span<const DecodeJob> jobs, const OnToken& on_token) {
  std::vector<int> slots;
  std::vector<std::optional<int32_t>> unfed;
  for (const DecodeJob& job : jobs) {
    slots.push_back(job.slot);
    unfed.push_back(job.is_pending ? std::optional(job.tokens.back()) : std::nullopt);
  }
  const int64_t rows = place_rows(slots);
  for (int64_t row = 0; const DecodeJob& job : jobs) {
    SampleRow& request = inputs_.prepare_sampling(row++, job, vocabulary_);
    request.first_logits = job.is_pending ? nullptr : kv_cache_.logits(job.slot);
    request.budget =
        static_cast<int32_t>(std::min(job.budget, reach(job.slot) + (job.is_pending ? 0 : 1)));
  }
  Executable& executable = decode_graphs_.ready_for(rows);
  const Io io = io_for(0, step_logits_.get(), rows);
  const StepInputs::Parts inputs = inputs_.on_device();
  const DecodeLoopParts parts{io.ports,
                              capacity_,
                              inputs.sample_rows,
                              inputs.tokens,
                              inputs.sequence_table,
                              reinterpret_cast<float*>(scores_.get())};
  // The device may be far ahead of a slow callback, and whoever waits for the stepper must not wait
  // for all those tokens. Only the round that is usually under way at a stop is kept.
  Dims rounds(rows);
  int64_t last_round = INT64_MAX;
  ++model_->replays;
  executable.run_in_loop(io, parts, [&](int64_t row, int32_t token) {
    if (++rounds[row] > last_round) return false;
    if (const std::optional<int32_t> fed = std::exchange(unfed[row], token))
      slots_[slots[row]].tokens.push_back(*fed);
    if (on_token(slots[row], token)) return true;
    last_round = std::min(last_round, rounds[row] + 1);
    return false;
  });
}

// On a GPU this takes one round, after which the lengths may be in reach again.
void InPlace::loop_on_host(std::span<const DecodeJob> jobs, const OnToken& on_token) {
  std::vector<int> slots;
  std::vector<int32_t> unfed;
  for (const DecodeJob& job : jobs) {
    if (!job.is_pending) continue;
    slots.push_back(job.slot);
    unfed.push_back(job.tokens.back());
  }
  std::vector<float> row(vocabulary_);
  bool goes_on = true;
  for (int64_t round = 1; goes_on; ++round) {
    decode(std::exchange(slots, {}), std::exchange(unfed, {}));
    goes_on = residency_.device.is_cpu();
    for (const DecodeJob& job : jobs) {
      logits(job.slot, row);
      const int32_t token = sample(row, slots_[job.slot].tokens, job.sampling, job.rules);
      slots.push_back(job.slot);
      unfed.push_back(token);
      goes_on &= on_token(job.slot, token) && !job.ends_with(token, round);
    }
  }
}

}  // namespace reprise
