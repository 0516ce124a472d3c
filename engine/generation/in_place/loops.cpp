// The two ways to repeat a step and a draw.
#include <algorithm>

#include "engine/generation/in_place/in_place_stepper.h"

namespace reprise {

void InPlace::run(std::span<const Turn> turns, const OnToken& on_token) {
  const auto is_in_reach = [&](const Turn& turn) { return reach(turn.slot) > 0; };
  if (!device_.target.is_cpu() && std::ranges::all_of(turns, is_in_reach)) {
    loop_on_device(turns, on_token);
  } else {
    loop_on_host(turns, on_token);
  }
}

void InPlace::loop_on_device(std::span<const Turn> turns, const OnToken& on_token) {
  std::vector<int> slots;
  std::vector<std::optional<int32_t>> unfed;
  for (const Turn& turn : turns) {
    slots.push_back(turn.slot);
    unfed.push_back(turn.is_pending ? std::optional(turn.tokens.back()) : std::nullopt);
  }
  const int64_t rows = place_rows(slots);
  for (int64_t row = 0; const Turn& turn : turns) {
    Draw& draw = inputs_.prepare_draws(row++, turn, vocabulary_);
    draw.first_logits = turn.is_pending ? nullptr : storage_.logits(turn.slot);
    draw.budget =
        static_cast<int32_t>(std::min(turn.budget, reach(turn.slot) + (turn.is_pending ? 0 : 1)));
  }
  StepGraphs::Batch& batch = steps_.batch(rows);
  Executor& executor = steps_.executor();
  if (!batch.loop) {
    const StepInputs::Parts parts = inputs_.on_device();
    batch.loop = make_token_loop(
        *batch.step, {ports_from(0, step_logits_.get()), capacity_, parts.draws, parts.tokens,
                      parts.places, reinterpret_cast<float*>(scores_.get())});
    ++model_->graph_builds;
  }
  // The device may be far ahead of a slow callback, and whoever waits for the stepper must not wait
  // for all those tokens. Only the round that is usually under way at a stop is kept.
  Dims rounds(rows);
  int64_t last_round = INT64_MAX;
  run_request(*model_, executor, *batch.plan, [&] {
    inputs_.upload(executor, rows);
    batch.loop->run([&](int64_t row, int32_t token) {
      if (++rounds[row] > last_round) return false;
      if (const std::optional<int32_t> fed = std::exchange(unfed[row], token))
        slots_[slots[row]].tokens.push_back(*fed);
      if (on_token(slots[row], token)) return true;
      last_round = std::min(last_round, rounds[row] + 1);
      return false;
    });
  });
}

// On a GPU this takes one round, after which the lengths may be in reach again.
void InPlace::loop_on_host(std::span<const Turn> turns, const OnToken& on_token) {
  std::vector<int> slots;
  std::vector<int32_t> unfed;
  for (const Turn& turn : turns) {
    if (!turn.is_pending) continue;
    slots.push_back(turn.slot);
    unfed.push_back(turn.tokens.back());
  }
  std::vector<float> row(vocabulary_);
  bool goes_on = true;
  for (int64_t round = 1; goes_on; ++round) {
    step(std::exchange(slots, {}), std::exchange(unfed, {}));
    goes_on = device_.target.is_cpu();
    for (const Turn& turn : turns) {
      logits(turn.slot, row);
      const int32_t token = sample(row, slots_[turn.slot].tokens, turn.sampling, turn.rules);
      slots.push_back(turn.slot);
      unfed.push_back(token);
      goes_on &= on_token(turn.slot, token) && !turn.ends_with(token, round);
    }
  }
}

}  // namespace reprise
