#include <algorithm>
#include <bit>

#include "engine/generation/in_place/in_place.h"
#include "ops/primitives/cpu.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

constexpr int64_t kMostPrompts = 32;  // of one launch

}  // namespace

int64_t InPlace::most_at_once(int64_t past, int64_t chunk) const {
  return std::min(decoders_.most_tokens(past, chunk), max_length_);
}

bool InPlace::awaits_decode(const Row& row) {
  return row.missing() == 1 && decode_graphs_.reach(row.past(), row.source, 1) > 0;
}

std::vector<Row*> InPlace::prefill(Rows& rows, int64_t chunk, int64_t budget) {
  std::vector<Row*> ready;
  size_t filled = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    Row& row = rows[index];
    if (!awaits_decode(row)) {
      if (budget <= 0) continue;
      match(row);  // an earlier row may just have computed its prefix
    }
    if (!admit(rows, index)) break;
    if (const int64_t fed =
            feed_together(std::span(rows).subspan(index), std::min(budget, chunk))) {
      budget -= fed;
      if (!admit(rows, index)) break;
    }
    if (!awaits_decode(row)) {
      if (filled == prefill_logits_.size())
        prefill_logits_.push_back(residency_.pool->allocate(logits_bytes_));
      std::byte* logits = prefill_logits_[filled++].get();
      const int64_t before = row.past();
      while (true) {
        try {
          feed(row, std::min(row.missing(), most_at_once(row.past(), chunk)), logits);
        } catch (const Error& error) {
          throw JobError(index, error);
        }
        if (row.missing() == 0 || row.past() - before >= budget) break;
        if (!window_blocks_.slides()) continue;
        commit(row);
        if (!admit(rows, index)) return ready;
      }
      budget -= row.past() - before;
      commit(row);
      if (row.missing() > 0) continue;
    }
    ready.push_back(&row);
  }
  return ready;
}

// They have one past, and the shorter ones are padded at their ends, where no real token looks.
std::vector<Feed> InPlace::prompts_alike(std::span<Row> rows, int64_t budget) {
  constexpr int64_t kFreeTokens = 256;  // so few take no longer than reading the weights does
  std::vector<Feed> alike;
  int64_t longest = 0;
  int64_t total = 0;
  for (Row& row : rows.first(std::min<size_t>(rows.size(), kMostPrompts))) {
    if (!alike.empty() && !awaits_decode(row)) match(row);
    const int64_t count = row.missing() - 1;
    const int64_t padded = std::max(longest, count) * (std::ssize(alike) + 1);
    // It does better to wait for a block that an earlier row computes.
    const auto begins_alike = [&](const Feed& other) {
      const auto common = std::ranges::mismatch(row.path, other.row->path).in1 - row.path.begin();
      return common >= row.computed + BlockManager::kBlockTokens;
    };
    if (count < 2 || row.past() != rows[0].past() || padded > budget ||
        padded > std::max(kFreeTokens, (total + count) * 4 / 3) ||
        decode_graphs_.reach(row.past() + count, 0, 1) == 0 ||
        std::ranges::any_of(alike, begins_alike))
      break;
    alike.push_back({&row});
    longest = std::max(longest, count);
    total += count;
  }
  return alike;
}

int64_t InPlace::feed_together(std::span<Row> rows, int64_t budget) {
  if (!batches_prompts_ || rows.size() < 2) return 0;
  const std::vector<Feed> feeds = prompts_alike(rows, budget);
  if (feeds.size() < 2) return 0;
  DecoderSizes sizes{rows[0].past(), 0, 0, std::ssize(feeds)};
  for (const Feed& feed : feeds) sizes.count = std::max(sizes.count, feed.row->missing() - 1);
  for (const Feed& feed : feeds) {
    if (!reserve(*feed.row, sizes.past + sizes.count + 1, BlockManager::Need::kSpare)) return 0;
  }
  try {
    if (!prefill_graphs_.is_compiled(sizes)) return 0;
    const Executable& executable = prefill_graphs_.ready_for(sizes);
    const auto unused = residency_.pool->allocate(executable.output_bytes(0));
    ++model_->replays;
    executable.run(inputs_for(sizes).place(feeds, sizes.count, unused.get()));
  } catch (const Error& error) {
    // One by one, only a prompt that is at fault fails.
    if (error.status() == Status::kDeviceLost || error.status() == Status::kCancelled) throw;
    log(LogLevel::kDebug, "prompts could not be prefilled together: {}", error.what());
    batches_prompts_ =
        error.status() == Status::kBadRequest || error.status() == Status::kOutOfMemory;
    return 0;
  }
  for (const Feed& feed : feeds) {
    feed.row->computed = std::ssize(feed.row->path) - 1;
    commit(*feed.row);
  }
  return sizes.count * sizes.prompts;
}

StepInputs& InPlace::inputs_for(const DecoderSizes& sizes) {
  std::optional<StepInputs>& inputs = sizes.prompts > 1 ? prompts_inputs_ : prefill_inputs_;
  if (inputs && inputs->has_room_for(sizes)) return *inputs;
  const auto ample = [](int64_t size) {
    return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(size, 512)));
  };
  return inputs.emplace(residency_, state_layouts(decoders_.main).size(),
                        sizes.prompts > 1 ? kMostPrompts : 1,
                        DecoderSizes{ample(sizes.past), ample(sizes.count),
                                     sizes.source > 0 ? ample(sizes.source) : 0});
}

void InPlace::feed(Row& row, int64_t count, std::byte* logits) {
  const Feed alone{&row};
  const DecoderSizes sizes{row.past(), count, row.source};
  if (count == 1 && decode_graphs_.reach(sizes.past, sizes.source, 1) > 0) {
    const DecodeGraphs::Step step = step_for({&alone, 1}, 1);
    ++model_->replays;
    step.executable.run(step.inputs.place({&alone, 1}, 1, step.logits));
    residency_.device.copy(logits, step.logits, logits_bytes_);
  } else {
    if (count == 1 && sizes.past > 1 && !std::exchange(has_left_reach_, true)) {
      log(LogLevel::kInfo,
          "steps at a length such as {} are slower, because the model treats it apart", sizes.past);
    }
    PrefillGraphs& graphs = graphs_for(sizes.past);
    Io io = inputs_for(sizes).place({&alone, 1}, count, logits);
    if (sizes.past == 0 && graphs.decoder.ports.encoder_states)
      io.ports.inputs[kStatesInput] = states_on_device(graphs.decoder, row.encoded->states);
    const Executable& executable = graphs.ready_for(sizes);
    ++graphs.decoder.model->replays;
    executable.run(io);
  }
  row.computed = row.start + sizes.past + count;
  row.logits = logits;
}

void* InPlace::states_on_device(const Decoder& decoder, const Tensor& states) {
  const Port& port = decoder.model->file().inputs[decoder.ports.encoder_states.value_or(0)];
  require(states.shape().back() == port.dims.value_or(Dims{0}).back(), Status::kInvalidModel,
          "the encoder gives {}, which does not suit the decoder's '{}'", states.shape(),
          port.name);
  Tensor copy;
  const Strided given = as_dense(Strided::of(states), port.dtype.value_or(states.dtype()), copy);
  const int64_t bytes = given.count() * size_of(given.dtype);
  if (bytes > encoder_states_bytes_) {
    encoder_states_ = residency_.pool->allocate(bytes);
    encoder_states_bytes_ = bytes;
  }
  residency_.device.copy(encoder_states_.get(), given.data, bytes);
  return encoder_states_.get();
}

}  // namespace reprise
