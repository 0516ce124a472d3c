#include "engine/generation/in_place/in_place.h"

#include <algorithm>

#include "runtime/support/log.h"

namespace reprise {
namespace {

constexpr int kMostRows = 1 << 15;  // a grid's second dimension holds twice that, less one
/// Tokens of prefill in a round. The first bounds the arena, and the second the time that running
/// sequences wait.
constexpr int64_t kChunk = 2048, kChunkBesideDecode = 1024, kLeastChunk = 32;

/// Sizes to lower a step with: unlike any that a model treats apart, unless the file fixes them.
DecoderSizes step_hints(const Decoders& decoders, const StepperLimits& limits) {
  constexpr int64_t kPast = 22;
  constexpr int64_t kSource = 13;
  const Decoder& first = decoders.first ? *decoders.first : decoders.main;
  int64_t source = first.ports.needs_encoder() ? kSource : 0;
  if (const std::optional<int> states = first.ports.encoder_states) {
    const std::optional<Dims>& dims = first.model->file().inputs[*states].dims;
    if (dims && dims->size() == 3 && (*dims)[1] > 0) source = (*dims)[1];
  }
  return {std::clamp<int64_t>(limits.max_length - 2, 2, kPast), 1, source};
}

BlockManager blocks_for(Residency& residency, const std::vector<KvLayout>& layouts, bool slides) {
  int64_t bytes = 256;  // a decoder has blocks even if no layer reads them
  int64_t window = 0;
  for (const KvLayout& layout : layouts) {
    if ((layout.window > 0) != slides) continue;
    bytes = std::max(bytes, layout.offset + layout.bytes());
    window = std::max(window, layout.window);
  }
  return {residency, bytes, window};
}

int64_t state_bytes(const Decoders& decoders) {
  const std::vector<StateLayout> layouts = state_layouts(decoders.main);
  if (layouts.empty()) return 0;
  require(!decoders.first && !decoders.main.ports.needs_encoder(), Status::kUnsupported,
          "it has the recurrent state '{}', and an encoder or a file for the first step",
          layouts[0].ports->name);
  return layouts.back().access.offset + layouts.back().access.bytes();
}

}  // namespace

InPlace::InPlace(const Decoders& decoders, const StepperLimits& limits,
                 std::vector<KvLayout> layouts)
    : decoders_(decoders),
      model_(decoders.main.model),
      residency_(model_->residency()),
      max_length_(limits.max_length),
      vocabulary_(decoders.main.ports.vocabulary),
      max_sequences_(limits.max_sequences.value_or(kMostRows)),
      logits_dtype_(logits_dtype(decoders.main)),
      logits_bytes_(vocabulary_ * size_of(logits_dtype_)),
      layouts_(std::move(layouts)),
      decode_graphs_(decoders_.main, layouts_, step_hints(decoders, limits), logits_dtype_,
                     max_length_),
      prefill_graphs_(decoders_.main, layouts_, logits_dtype_),
      first_step_graphs_(decoders.first ? std::make_unique<PrefillGraphs>(*decoders_.first,
                                                                          layouts_, logits_dtype_)
                                        : nullptr),
      blocks_(blocks_for(residency_, layouts_, false)),
      window_blocks_(blocks_for(residency_, layouts_, true)),
      states_(residency_, state_bytes(decoders_)),
      // Padding would reach a recurrent state, and the other decoders may see a prompt as a whole.
      batches_prompts_(!states_.is_needed() && !decoders.main.ports.needs_encoder() &&
                       decoders.most_tokens(0, 2) == 2 && !model_->options().deterministic),
      most_rows_(max_sequences_),
      most_chunk_(kChunk) {
  check_lengths(step_hints(decoders, limits));
}

Dims InPlace::windows() const {
  Dims windows = decode_graphs_.windows();
  for (int64_t& window : windows) {
    const bool pays = window > 1 && window + BlockManager::kBlockTokens < max_length_;
    // Whether a window is computed again depends on other sequences, and decides its last bits.
    if (!pays || decoders_.main.ports.needs_encoder() || model_->options().deterministic)
      window = 0;
  }
  return windows;
}

void InPlace::check_lengths(DecoderSizes sizes) {
  const auto lower = [&](int64_t past, int64_t count) {
    graphs_for(past).variant_for({past, std::min(count, most_at_once(past, kChunk)), sizes.source});
  };
  lower(0, sizes.past + 1);
  // The file may simply end before max_length does.
  const auto is_allowed = [&](int64_t past, int64_t count) {
    try {
      lower(past, count);
    } catch (const Error& error) {
      if (error.status() != Status::kBadRequest) throw;
      return false;
    }
    return true;
  };
  if (is_allowed(0, max_length_) && max_length_ > 1 &&
      decode_graphs_.reach(max_length_ - 1, sizes.source, 1) == 0)
    is_allowed(max_length_ - 1, 1);
  // Each variant must prove the window, and a mask may spell it otherwise for several queries.
  if (const int64_t window = window_blocks_.window(); window > 0) {
    require(is_allowed(window, 2), Status::kUnsupported, "the file ends with its window");
    is_allowed(max_length_ - 2, 2);
  }
}

template <class Sequence>
void InPlace::round(std::span<const Sequence> sequences, size_t most,
                    const std::function<void(Rows&)>& work) {
  const Options& options = model_->options();
  Rows rows;
  for (const Snapshot& sequence : sequences.first(std::min({sequences.size(), most, most_rows_}))) {
    // Who computed a block, and in which batch, decides its last bits.
    const bool shares =
        options.share_prefixes && !options.deterministic && sequence.encoded() == nullptr;
    const bool is_long = decoders_.is_past_switch(std::ssize(sequence.tokens));
    match(rows.emplace_back(sequence, 2 * (shares ? 0 : sequence.source->id) + (is_long ? 1 : 0)));
  }
  try {
    work(rows);
  } catch (const Error& error) {
    if (error.status() != Status::kOutOfMemory) throw;
    // A lone sequence that room did not help may still fit with smaller chunks.
    if (std::exchange(has_just_made_room_, rows.size() == 1) && rows.size() == 1) {
      most_chunk_ /= 4;
      if (most_chunk_ < kLeastChunk) {
        note_progress();
        throw JobError(0, error);
      }
    }
    log(LogLevel::kDebug, "making room for {} sequences: {}", rows.size(), error.what());
    most_rows_ = (rows.size() + 1) / 2;
    rows.clear();
    blocks_.shrink();
    window_blocks_.shrink();
    states_.clear();
    publish_use();
    decode_graphs_.free_memory();
    prefill_graphs_.free_memory();
    if (first_step_graphs_) first_step_graphs_->free_memory();
    prefill_logits_.clear();
    prefill_inputs_.reset();
    prompts_inputs_.reset();
    return;
  }
  for (Row& row : rows) commit(row);
  states_.end_round();
  publish_use();
  if (sequences.size() == 1) {  // a quiet moment, after which memory may be there again
    most_rows_ = max_sequences_;
    blocks_.allow_growth();
    window_blocks_.allow_growth();
  }
}

void InPlace::note_progress() {
  has_just_made_room_ = false;
  most_chunk_ = kChunk;
}

// The last token is always fed, for its logits.
void InPlace::match(Row& row) {
  auto known = std::span(row.path).first(row.path.size() - 1);
  if (states_.is_needed()) {
    row.state = states_.match(row.family, known);
    known = known.first(row.state ? row.state->tokens.size() : 0);
  }
  match_blocks(row, known);
  constexpr int64_t kMostSingleSteps = 8;
  const int64_t length = std::ssize(row.tokens());
  // One pass over the whole sequence costs less than many single steps.
  const bool is_quicker_anew = row.missing() > kMostSingleSteps &&
                               most_at_once(row.past(), kChunk) == 1 &&
                               most_at_once(0, kChunk) >= length;
  if (row.past() == 0 || is_quicker_anew || (row.state && row.computed < std::ssize(known)) ||
      decoders_.is_past_switch(row.past()) != decoders_.is_past_switch(length)) {
    match_blocks(row, {});
    row.state = nullptr;
  }
}

void InPlace::match_blocks(Row& row, std::span<const int32_t> tokens) {
  row.lease = blocks_.match(row.family, tokens);
  if (window_blocks_.slides()) {
    row.window = window_blocks_.match_window(row.lease, tokens);
    if (row.window.length() < row.lease.length())
      row.lease = blocks_.match(row.family, tokens.first(row.window.length()));
  }
  row.computed = row.lease.length();
}

bool InPlace::reserve(Row& row, int64_t length, BlockManager::Need need) {
  return blocks_.reserve(row.lease, length, need) && states_.reserve(row.state, need) &&
         (!window_blocks_.slides() || window_blocks_.reserve(row.window, length, need));
}

void InPlace::commit(Row& row) {
  const auto computed = std::span(row.path).first(row.computed);
  blocks_.commit(row.lease, row.lease, computed);
  if (window_blocks_.slides()) window_blocks_.commit(row.window, row.lease, computed);
  states_.commit(row.state, row.owner, row.family, computed);
}

void InPlace::publish_use() {
  used_bytes_ = blocks_.held_bytes() + window_blocks_.held_bytes();
  allocated_bytes_ = blocks_.allocated_bytes() + window_blocks_.allocated_bytes();
}

bool InPlace::admit(Rows& rows, size_t index) {
  using enum BlockManager::Need;
  while (index < rows.size()) {
    Row& row = rows[index];
    const BlockManager::Need need = rows.size() == 1 ? kAny : kSpare;
    const int64_t next = std::min(row.missing(), most_at_once(row.past(), most_chunk_));
    if (blocks_.reserve(row.lease, std::ssize(row.path), need) &&
        reserve(row, std::max(row.computed, row.start) + next, need))
      return true;
    commit(rows.back());
    rows.pop_back();
  }
  return false;
}

void InPlace::logits(std::span<const Snapshot> sequences, std::span<float> logits) {
  for (size_t done = 0; done < sequences.size();) {
    round(sequences.subspan(done), SIZE_MAX, [&](Rows& rows) {
      const std::vector<Row*> ready = prefill(rows, most_chunk_, INT64_MAX);
      decode(ready);
      for (const Row* row : ready) {
        read_logits(residency_.device, logits_dtype_, row->logits,
                    logits.subspan(done++ * vocabulary_, vocabulary_));
      }
      note_progress();
    });
  }
}

void InPlace::run(std::span<const DecodeJob> jobs, const OnToken& on_token) {
  // While the kernels for a larger batch compile, those that have begun go on, in short rounds.
  constexpr int64_t kStepsBetweenLooks = 16;
  const auto runnable = jobs.first(std::min(jobs.size(), most_rows_));
  const size_t begun = runnable.rend() - std::ranges::find_if(runnable.rbegin(), runnable.rend(),
                                                              &DecodeJob::has_begun);
  const bool some_wait =
      begun > 0 && begun < runnable.size() && !decode_graphs_.serves(runnable.size());
  round(jobs, some_wait ? begun : SIZE_MAX, [&](Rows& rows) {
    const bool some_decode =
        std::ranges::any_of(rows, [&](const Row& row) { return awaits_decode(row); });
    const int64_t chunk = std::min(some_decode ? kChunkBesideDecode : kChunk, most_chunk_);
    const std::vector<Row*> ready = prefill(rows, chunk, chunk);
    if (ready.empty()) return;
    const int64_t most_steps = some_wait ? kStepsBetweenLooks : kMostSteps;
    publish_use();
    decode_jobs(rows, ready, jobs, ready.size() < rows.size() ? 1 : most_steps, on_token);
    note_progress();
  });
}

std::unique_ptr<Stepper> make_in_place(const Decoders& decoders, const StepperLimits& limits) {
  bool in_float32 = false;
  const auto make = [&](const Dims& windows) {
    return std::make_unique<InPlace>(decoders, limits,
                                     kv_layouts(decoders.main, in_float32, windows));
  };
  std::unique_ptr<InPlace> whole;
  try {
    whole = make({});
  } catch (const Error& error) {
    const std::vector<KvLayout> layouts = kv_layouts(decoders.main, false, {});
    if (error.status() != Status::kUnsupported || layouts.empty() ||
        !is_half_width(layouts[0].dtype))
      throw;
    in_float32 = true;  // some 16-bit files attend in float32
    whole = make({});
  }
  // Only a lowering shows which layers have a window.
  const Dims windows = whole->windows();
  try {
    if (windows != Dims(windows.size())) return make(windows);
  } catch (const Error& error) {
    if (error.status() != Status::kUnsupported) throw;
    log(LogLevel::kInfo, "the KV cache is kept whole, because {}", error.what());
  }
  return whole;
}

}  // namespace reprise
