// Decode steps, and the two ways to repeat a step and a sample.
#include <algorithm>

#include "engine/generation/in_place/in_place.h"

namespace reprise {
namespace {

/// Each sampled token shows that the one before it has been fed.
void push_token(Row& row, int32_t token) {
  row.computed = std::ssize(row.path);
  row.path.push_back(token);
}

}  // namespace

// All rows get a block before any gets two, since the shortest reach ends the round.
int64_t InPlace::reserve_steps(std::span<Row* const> rows, int64_t most) {
  for (const Row* row : rows) most = decode_graphs_.reach(row->past(), row->source, most);
  int64_t steps = 0;
  while (steps < most) {
    const int64_t more = steps == 0 ? 1 : std::min(steps + BlockManager::kBlockTokens, most);
    for (Row* row : rows) {
      if (!blocks_.reserve(row->lease, row->computed + more, BlockManager::Need::kSpare))
        return steps;
    }
    steps = more;
  }
  return steps;
}

DecodeGraphs::Step InPlace::step_for(std::span<Row* const> rows, int64_t steps) {
  int64_t past = 0;
  int64_t source = 0;
  for (const Row* row : rows) {
    past = std::max(past, row->past() + steps - 1);
    source = std::max(source, row->source);
  }
  return decode_graphs_.ready_for(rows.size(), past, source);
}

void InPlace::decode(std::span<Row* const> rows) {
  std::vector<Row*> behind;
  std::ranges::copy_if(rows, std::back_inserter(behind), &Row::missing);
  if (behind.empty()) return;
  const DecodeGraphs::Step step = step_for(behind, 1);
  ++model_->replays;
  step.executable.run(step.inputs.place(behind, 1, step.logits));
  for (int64_t index = 0; Row* row : behind) {
    ++row->computed;
    row->logits = step.logits + index++ * logits_bytes_;
  }
}

std::vector<float> InPlace::logits_on_host(const std::byte* logits) const {
  std::vector<float> values(vocabulary_);
  read_logits(residency_.device, logits_dtype_, logits, values);
  return values;
}

void InPlace::decode_jobs(Rows& rows, std::span<Row* const> ready, std::span<const DecodeJob> jobs,
                          int64_t most_steps, const OnToken& on_token) {
  std::vector<Turn> turns;
  for (Row* row : ready) {
    const size_t index = row - rows.data();
    turns.push_back({row, index, &jobs[index]});
    // A row that has logits makes its first token with no step.
    most_steps = std::min(most_steps, decoders_.budget_of(jobs[index]) - 1 + row->missing());
  }
  const int64_t steps = reserve_steps(ready, std::max<int64_t>(most_steps, 1));
  if (steps > 0 && !residency_.device.is_cpu()) return loop_on_device(turns, steps, on_token);
  loop_on_host(turns, steps, on_token);
}

void InPlace::loop_on_device(std::span<const Turn> turns, int64_t steps, const OnToken& on_token) {
  std::vector<Row*> rows;
  for (const Turn& turn : turns) rows.push_back(turn.row);
  const DecodeGraphs::Step step = step_for(rows, steps);
  const Io io = step.inputs.place(rows, 1, step.logits);
  for (int64_t index = 0; const auto& [row, number, job] : turns) {
    SampleRow& request = step.inputs.prepare_sampling(index, *job, vocabulary_);
    request.first_logits = row->missing() == 0 ? row->logits : nullptr;
    request.budget = static_cast<int32_t>(
        job->wants_logits ? 1 : std::min(steps + 1 - row->missing(), decoders_.budget_of(*job)));
    if (row->missing() > 0) row->logits = step.logits + index * logits_bytes_;
    ++index;
  }
  const StepInputs::Parts inputs = step.inputs.on_device();
  const DecodeLoopParts parts{io.ports,      kMostSteps + 1,        inputs.sample_rows,
                              inputs.tokens, inputs.sequence_table, step.scores};
  // The device may be far ahead of a slow callback, and whoever waits for the stepper must not wait
  // for all those tokens. Only the step that is usually under way at a stop is kept.
  Dims made(rows.size());
  int64_t last = INT64_MAX;
  ++model_->replays;
  step.executable.run_in_loop(io, parts, [&](int64_t index, int32_t token) {
    if (++made[index] > last) return false;
    const Turn& turn = turns[index];
    push_token(*turn.row, token);
    if (turn.job->wants_logits || on_token(turn.index, token, {})) return true;
    last = std::min(last, made[index] + 1);
    return false;
  });
  // Their one token ended the loop, so their logits are still there.
  for (size_t index = 0; const auto& [row, number, job] : turns) {
    if (made[index++] > 0 && job->wants_logits)
      on_token(number, row->path.back(), logits_on_host(row->logits));
  }
}

// With no step in reach or in memory, the rows that lack a token still have their one.
void InPlace::loop_on_host(std::span<const Turn> turns, int64_t steps, const OnToken& on_token) {
  std::vector<Row*> rows;
  for (const Turn& turn : turns) rows.push_back(turn.row);
  const bool first_is_free = std::ranges::none_of(rows, &Row::missing);
  bool goes_on = true;
  for (int64_t made = 1; goes_on; ++made) {
    decode(rows);
    goes_on = made < steps + (first_is_free ? 1 : 0);
    for (const auto& [row, index, job] : turns) {
      const std::vector<float> logits = logits_on_host(row->logits);
      const int32_t token = sample(logits, row->tokens(), job->sampling, job->rules);
      push_token(*row, token);
      goes_on &= on_token(index, token, job->wants_logits ? logits : std::span<const float>()) &&
                 !job->ends_with(token, made) && made < decoders_.budget_of(*job);
    }
  }
}

}  // namespace reprise
