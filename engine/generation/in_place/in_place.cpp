#include "engine/generation/in_place/in_place.h"

#include <algorithm>

#include "ops/primitives/cpu.h"
#include "runtime/support/log.h"

namespace reprise {
namespace {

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
  return {std::clamp<int64_t>(limits.capacity - 2, 2, kPast),
          1,
          source,
          limits.capacity,
          source,
          limits.max_sequences};
}

}  // namespace

InPlace::InPlace(const Decoders& decoders, const StepperLimits& limits,
                 std::vector<KvLayout> layouts)
    : decoders_(decoders),
      model_(decoders.main.model),
      residency_(model_->residency()),
      capacity_(limits.capacity),
      vocabulary_(decoders.main.ports.vocabulary),
      logits_dtype_(logits_dtype(decoders.main)),
      logits_bytes_(vocabulary_ * size_of(logits_dtype_)),
      layouts_(std::move(layouts)),
      decode_graphs_(decoders_.main, layouts_, step_hints(decoders, limits), logits_dtype_),
      prefill_graphs_(decoders_.main, layouts_, logits_dtype_),
      first_step_graphs_(decoders.first ? std::make_unique<PrefillGraphs>(*decoders_.first,
                                                                          layouts_, logits_dtype_)
                                        : nullptr),
      kv_cache_(residency_, layouts_, limits, logits_bytes_),
      slots_(limits.max_sequences),
      most_rows_(DecodeGraphs::padded(slots_.size())),
      inputs_(residency_, most_rows_, capacity_),
      step_logits_(residency_.pool->allocate(most_rows_ * logits_bytes_)),
      scores_(residency_.pool->allocate(most_rows_ * vocabulary_ * size_of(DType::kFloat32))) {
  check_lengths(step_hints(decoders, limits));
}

void InPlace::reset(int slot, const Encoded* encoded) {
  slots_[slot] = {};
  if (encoded == nullptr) return;
  const int64_t source = encoded->mask.count();
  kv_cache_.fit_source(source);
  decode_graphs_.set_source_capacity(kv_cache_.source_capacity());
  residency_.device.copy(kv_cache_.source_mask(slot), encoded->mask.data(), encoded->mask.bytes());
  slots_[slot] = {{}, source, encoded->states};
}

void InPlace::prefill(int slot, std::span<const int32_t> tokens) {
  constexpr size_t kMostSingleSteps = 8;
  std::vector<int32_t> whole;
  // One pass over the whole sequence costs less than many single steps.
  if (tokens.size() > kMostSingleSteps && most_at_once(length(slot)) == 1 &&
      most_at_once(0) == capacity_) {
    whole = std::exchange(slots_[slot].tokens, {});
    whole.insert(whole.end(), tokens.begin(), tokens.end());
    tokens = whole;
  }
  while (!tokens.empty()) {
    const size_t count = std::min(std::ssize(tokens), most_at_once(length(slot)));
    count == 1 ? decode({&slot, 1}, tokens.first(1)) : prefill_alone(slot, tokens.first(count));
    tokens = tokens.subspan(count);
  }
}

void InPlace::decode(std::span<const int> slots, std::span<const int32_t> tokens) {
  std::vector<int> together;
  std::vector<int32_t> their_tokens;
  for (size_t row = 0; row < slots.size(); ++row) {
    if (reach(slots[row]) == 0) {
      if (length(slots[row]) > 1 && !std::exchange(has_left_reach_, true)) {
        log(LogLevel::kInfo,
            "steps at a length such as {} are slower, because the model treats it apart",
            length(slots[row]));
      }
      prefill_alone(slots[row], tokens.subspan(row, 1));
    } else {
      together.push_back(slots[row]);
      their_tokens.push_back(tokens[row]);
    }
  }
  if (!together.empty()) decode_together(together, their_tokens);
}

void InPlace::logits(int slot, std::span<float> logits) {
  read_logits(residency_.device, logits_dtype_, kv_cache_.logits(slot), logits.first(vocabulary_));
}

int64_t InPlace::most_at_once(int64_t past) const {
  constexpr int64_t kMostTokens = 2048;  // bounds the arena
  return std::min(decoders_.most_tokens(past, kMostTokens), capacity_);
}

void InPlace::check_lengths(DecoderSizes sizes) {
  const auto lower = [&](int64_t past, int64_t count) {
    sizes.past = past;
    sizes.count = std::min(count, most_at_once(past));
    sizes.slots = 1;
    graphs_for(past).variant_for(sizes);
  };
  const int64_t source = sizes.source;
  lower(0, sizes.past + 1);
  try {
    lower(0, capacity_);
    if (capacity_ > 1 && !decode_graphs_.holds(capacity_ - 1, source)) lower(capacity_ - 1, 1);
  } catch (const Error& error) {
    // The file may simply end before the slots do.
    if (error.status() != Status::kBadRequest) throw;
  }
}

Io InPlace::io_for(int slot, void* logits, int64_t tokens) const {
  const StepInputs::Parts parts = inputs_.on_device();
  Ports ports{{parts.tokens, parts.sequence_table, parts.source_table, nullptr,
               kv_cache_.source_mask(slot)},
              {logits}};
  std::ranges::copy(kv_cache_.caches(slot), std::back_inserter(ports.inputs));
  return {std::move(ports), {inputs_.upload(tokens)}};
}

void* InPlace::states_on_device(const Decoder& decoder, const Tensor& states) {
  const Port& port = decoder.model->file().inputs[decoder.ports.encoder_states.value_or(0)];
  require(states.shape().back() == port.dims.value_or(Dims{0}).back(), Status::kInvalidModel,
          "the encoder gives {}, which does not suit the decoder's '{}'", states.shape(),
          port.name);
  Tensor copy;
  const Strided given = as_dense(Strided::of(states), port.dtype.value_or(states.dtype()), copy);
  const int64_t bytes = given.count() * size_of(given.dtype);
  if (bytes > states_bytes_) {
    states_ = residency_.pool->allocate(bytes);
    states_bytes_ = bytes;
  }
  residency_.device.copy(states_.get(), given.data, bytes);
  return states_.get();
}

void InPlace::prefill_alone(int slot, std::span<const int32_t> tokens) {
  Slot& state = slots_[slot];
  const int64_t past = length(slot);
  PrefillGraphs& graphs = graphs_for(past);
  Io io = io_for(slot, kv_cache_.logits(slot), std::ssize(tokens));
  if (past == 0 && graphs.decoder.ports.encoder_states)
    io.ports.inputs[kStatesInput] = states_on_device(graphs.decoder, state.states);
  inputs_.place(0, 0, past, state.source);
  std::ranges::copy(tokens, inputs_.on_host().tokens);
  const Executable& executable = graphs.ready_for(
      {past, std::ssize(tokens), state.source, capacity_, kv_cache_.source_capacity(), 1});
  ++graphs.decoder.model->replays;
  executable.run(io);
  state.tokens.insert(state.tokens.end(), tokens.begin(), tokens.end());
}

int64_t InPlace::place_rows(std::span<const int> slots) {
  const int64_t rows = DecodeGraphs::padded(slots.size());
  for (int64_t row = 0; row < rows; ++row) {
    const bool pads = row >= std::ssize(slots);
    const int slot = slots[pads ? 0 : row];
    inputs_.place(row, pads ? -1 : slot, length(slot), slots_[slot].source);
  }
  return rows;
}

void InPlace::decode_together(std::span<const int> slots, std::span<const int32_t> tokens) {
  const int64_t rows = place_rows(slots);
  std::ranges::copy(tokens, inputs_.on_host().tokens);
  Io io = io_for(0, step_logits_.get(), rows);
  for (int64_t row = 0; row < std::ssize(slots); ++row) {
    io.copies_out.push_back(
        {kv_cache_.logits(slots[row]), step_logits_.get() + row * logits_bytes_, logits_bytes_});
  }
  const Executable& executable = decode_graphs_.ready_for(rows);
  ++model_->replays;
  executable.run(io);
  for (size_t row = 0; row < slots.size(); ++row) slots_[slots[row]].tokens.push_back(tokens[row]);
}

std::unique_ptr<Stepper> make_in_place(const Decoders& decoders, const StepperLimits& limits) {
  std::vector<KvLayout> layouts = kv_layouts(decoders.main);
  try {
    return std::make_unique<InPlace>(decoders, limits, layouts);
  } catch (const Error& error) {
    if (error.status() != Status::kUnsupported || !is_half_width(layouts[0].dtype)) throw;
  }
  // Some 16-bit files attend in float32.
  for (KvLayout& layout : layouts) layout.dtype = DType::kFloat32;
  return std::make_unique<InPlace>(decoders, limits, layouts);
}

}  // namespace reprise
