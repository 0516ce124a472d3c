// Speculative decoding. Drafted tokens are further rows of one decode step. Each row samples as it
// would have in a step of its own, and counts for as long as the samples before it equal the draft.
#include <algorithm>

#include "engine/generation/in_place/in_place.h"
#include "runtime/support/log.h"

namespace reprise {

bool InPlace::may_speculate(std::span<const Turn> turns) const {
  const Options& options = model_->options();
  // Which steps are verifications depends on the clock, and decides the logits' last bits.
  return options.speculate && !options.deterministic && !states_.is_needed() &&
         2 * std::ssize(turns) <= DecodeGraphs::kChainedRows;
}

// A sequence must not fail for a token that it may never have, or for the memory to verify it.
void InPlace::give_up_drafts(const Error& error) {
  if (error.status() == Status::kDeviceLost || error.status() == Status::kCancelled) throw error;
  log(LogLevel::kDebug, "a draft could not be verified: {}", error.what());
  drafter_.give_up();
}

std::vector<int32_t> InPlace::draft_for(const Turn& turn, size_t turns) {
  const Row& row = *turn.row;
  const int64_t most = std::min<int64_t>(DecodeGraphs::kChainedRows / turns, turn.budget_left);
  if (row.missing() != 1 || most < 2) return {};
  std::vector<int32_t> draft =
      drafter_.draft(row.tokens(), decode_graphs_.reach(row.past(), row.source, most) - 1);
  try {
    if (draft.empty() || decode_graphs_.can_chain()) return draft;
  } catch (const Error& error) {
    give_up_drafts(error);
  }
  return {};
}

bool InPlace::speculate(std::span<Turn> turns, const OnToken& on_token) {
  bool goes_on = true;
  for (int64_t step = 0; goes_on && step < kMostSteps; ++step) {
    std::vector<std::vector<int32_t>> drafts;
    for (const Turn& turn : turns) {
      if (turn.row->missing() != 1) return step > 0;
      drafts.push_back(draft_for(turn, turns.size()));
    }
    const std::vector<std::vector<Sampled>> accepted = verify(turns, drafts);
    if (accepted.empty()) return step > 0;
    for (size_t index = 0; index < turns.size(); ++index) {
      for (const Sampled& sampled : accepted[index]) {
        if (take(turns[index], sampled, on_token)) continue;
        goes_on = false;
        break;
      }
    }
  }
  return true;
}

std::vector<std::vector<Sampled>> InPlace::verify(std::span<const Turn> turns,
                                                  std::span<const std::vector<int32_t>> drafts) {
  std::vector<Feed> feeds;
  std::vector<const DecodeJob*> jobs;
  for (size_t index = 0; index < turns.size(); ++index) {
    for (size_t ahead = 0; ahead <= drafts[index].size(); ++ahead) {
      feeds.push_back({turns[index].row, std::span(drafts[index]).first(ahead)});
      jobs.push_back(turns[index].job);
    }
  }
  if (feeds.size() == turns.size()) return {};
  for (const auto& [row, draft] : feeds) {
    if (!reserve(*row, std::ssize(row->path) + std::ssize(draft), BlockManager::Need::kSpare))
      return {};
  }
  try {
    const DecodeGraphs::Step step = step_for(feeds, 1, true);
    const auto start = std::chrono::steady_clock::now();
    const std::vector<Sampled> samples = sample_step(step, feeds, jobs);
    std::vector<std::vector<Sampled>> accepted;
    double tokens = 0;
    for (auto first = samples.begin(); const std::vector<int32_t>& draft : drafts) {
      int64_t right = 0;
      while (right < std::ssize(draft) && first[right].token == draft[right]) ++right;
      accepted.emplace_back(first, first + right + 1);
      tokens += static_cast<double>(right + 1);
      first += std::ssize(draft) + 1;
    }
    drafter_.note_verification(tokens / static_cast<double>(turns.size()),
                               std::chrono::steady_clock::now() - start);
    return accepted;
  } catch (const Error& error) {
    give_up_drafts(error);
    return {};
  }
}

std::vector<Sampled> InPlace::sample_step(const DecodeGraphs::Step& step,
                                          std::span<const Feed> feeds,
                                          std::span<const DecodeJob* const> jobs) {
  const Io io = step.inputs.place(feeds, 1, step.logits);
  std::vector<Sampled> samples(feeds.size());
  ++model_->replays;
  if (residency_.device.is_cpu()) {
    step.executable.run(io);
    for (size_t row = 0; row < feeds.size(); ++row) {
      samples[row] =
          jobs[row]->sample(logits_on_host(step.logits + row * logits_bytes_), feeds[row].tokens());
    }
    return samples;
  }
  for (size_t row = 0; row < feeds.size(); ++row)
    step.inputs.prepare_sampling(row, *jobs[row], feeds[row].tokens(), vocabulary_, 1);
  step.run_in_loop(io, [&](int64_t row, int32_t token) {
    samples[row] = step.inputs.sampled(row, 0, token);
    return true;
  });
  return samples;
}

}  // namespace reprise
