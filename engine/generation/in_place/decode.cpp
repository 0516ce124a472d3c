// Decode steps, and the two ways to repeat a step and a sample.
#include <algorithm>

#include "engine/generation/in_place/in_place.h"

namespace reprise {
namespace {

using Clock = std::chrono::steady_clock;

}  // namespace

bool InPlace::take(Turn& turn, const Sampled& sampled, const OnToken& on_token) {
  // Each sampled token shows that the one before it has been fed.
  turn.row->computed = std::ssize(turn.row->path);
  turn.row->path.push_back(sampled.token);
  --turn.budget_left;
  return on_token(turn.index, sampled) && turn.budget_left > 0 &&
         !turn.job->stops_at(sampled.token);
}

// All rows get a block before any gets two, since the shortest reach ends the round.
int64_t InPlace::reserve_steps(std::span<Row* const> rows, int64_t most) {
  for (const Row* row : rows) most = decode_graphs_.reach(row->past(), row->source, most);
  int64_t steps = 0;
  while (steps < most) {
    const int64_t more = steps == 0 ? 1 : std::min(steps + BlockManager::kBlockTokens, most);
    for (Row* row : rows) {
      if (!reserve(*row, row->computed + more, BlockManager::Need::kSpare)) return steps;
    }
    steps = more;
  }
  return steps;
}

DecodeGraphs::Step InPlace::step_for(std::span<const Feed> feeds, int64_t steps, bool chains) {
  int64_t past = 0;
  int64_t source = 0;
  for (const Feed& feed : feeds) {
    past = std::max(past, feed.past() + steps - 1);
    source = std::max(source, feed.row->source);
  }
  return decode_graphs_.ready_for(feeds.size(), chains, past, source);
}

void InPlace::decode(std::span<Row* const> rows) {
  std::vector<Feed> behind;
  for (Row* row : rows) {
    if (row->missing() > 0) behind.push_back({row});
  }
  if (behind.empty()) return;
  const DecodeGraphs::Step step = step_for(behind, 1);
  ++model_->replays;
  step.executable.run(step.inputs.place(behind, 1, step.logits));
  for (int64_t index = 0; const Feed& feed : behind) {
    ++feed.row->computed;
    feed.row->logits = step.logits + index++ * logits_bytes_;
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
    turns.push_back({row, index, &jobs[index], decoders_.budget_of(jobs[index])});
  }
  const bool drafts = most_steps == kMostSteps && may_speculate(turns);
  if (drafts && speculate(turns, on_token)) return;
  // The device's loop takes one more step after the token that gives a draft.
  if (drafts && drafter_.expects_a_draft()) most_steps = 1;
  // A row that has logits makes its first token with no step.
  for (const Turn& turn : turns)
    most_steps = std::min(most_steps, turn.budget_left - 1 + turn.row->missing());
  const int64_t steps = reserve_steps(ready, std::max<int64_t>(most_steps, 1));
  if (steps == 0 || residency_.device.is_cpu()) return loop_on_host(turns, steps, drafts, on_token);
  loop_on_device(turns, steps, drafts, on_token);
  // A first token may end the loop before any step, and a queue of such must not stop the others.
  std::erase_if(
      turns, [](const Turn& turn) { return turn.row->tokens().size() > turn.job->tokens.size(); });
  if (!turns.empty()) loop_on_device(turns, 1, false, on_token);
}

void InPlace::loop_on_device(std::span<Turn> turns, int64_t steps, bool drafts,
                             const OnToken& on_token) {
  std::vector<Feed> feeds;
  for (const Turn& turn : turns) feeds.push_back({turn.row});
  const DecodeGraphs::Step step = step_for(feeds, steps);
  const Io io = step.inputs.place(feeds, 1, step.logits);
  for (size_t index = 0; const auto& [row, number, job, budget] : turns) {
    SampleRow& request = step.inputs.prepare_sampling(index++, *job, job->tokens, vocabulary_,
                                                      std::min(steps + 1 - row->missing(), budget));
    request.first_logits = row->missing() == 0 ? row->logits : nullptr;
  }
  // The device may be far ahead of a slow callback, and whoever waits for the stepper must not wait
  // for all those tokens. Only the step that is usually under way at a stop is kept, unless there
  // is a recurrent state, which cannot go back.
  Dims made(turns.size());
  int64_t last = INT64_MAX;
  const int64_t past = turns[0].row->past();
  const auto start = Clock::now();
  ++model_->replays;
  step.run_in_loop(io, [&](int64_t index, int32_t token) {
    if (++made[index] > last) return false;
    Turn& turn = turns[index];
    bool is_wanted = true;
    take(turn, step.inputs.sampled(index, made[index] - 1, token),
         [&](size_t job, const Sampled& sampled) { return is_wanted = on_token(job, sampled); });
    if (!is_wanted && !states_.is_needed()) last = std::min(last, made[index] + 1);
    return is_wanted && (!drafts || draft_for(turn, turns.size()).empty());
  });
  drafter_.note_plain_steps(turns[0].row->past() - past, Clock::now() - start);
}

// With no step in reach or in memory, the rows that lack a token still have their one.
void InPlace::loop_on_host(std::span<Turn> turns, int64_t steps, bool drafts,
                           const OnToken& on_token) {
  std::vector<Row*> rows;
  for (const Turn& turn : turns) rows.push_back(turn.row);
  const int64_t free_tokens = std::ranges::none_of(rows, &Row::missing) ? 1 : 0;
  bool goes_on = true;
  for (int64_t made = 1; goes_on; ++made) {
    const auto start = Clock::now();
    decode(rows);
    std::vector<Sampled> samples;
    for (const Turn& turn : turns)
      samples.push_back(turn.job->sample(logits_on_host(turn.row->logits), turn.row->tokens()));
    drafter_.note_plain_steps(made > free_tokens ? 1 : 0, Clock::now() - start);
    goes_on = made < steps + free_tokens;
    for (size_t index = 0; Turn& turn : turns) {
      goes_on &= take(turn, samples[index++], on_token) &&
                 (!drafts || draft_for(turn, turns.size()).empty());
    }
  }
}

}  // namespace reprise
