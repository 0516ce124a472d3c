#include "engine/generation/in_place/in_place.h"

#include <algorithm>

#include "engine/generation/in_place/prompt_graphs.h"
#include "engine/generation/in_place/step_graphs.h"
#include "engine/generation/in_place/step_inputs.h"
#include "ops/cpu.h"
#include "ops/sample/sample.h"
#include "runtime/log.h"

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

class InPlace final : public Stepper {
 public:
  InPlace(const Decoders& decoders, const StepperLimits& limits, std::vector<CacheLayout> layouts)
      : model_(decoders.main.model),
        device_(model_->device()),
        capacity_(limits.capacity),
        vocabulary_(decoders.main.ports.vocabulary),
        logits_dtype_(logits_dtype(decoders.main)),
        logits_bytes_(vocabulary_ * size_of(logits_dtype_)),
        has_later_steps_(decoders.first || decoders.main.ports.use_cache_branch),
        layouts_(std::move(layouts)),
        steps_(decoders.main, layouts_, step_hints(decoders, limits), logits_dtype_),
        prompts_(decoders.main, layouts_, logits_dtype_),
        first_(decoders.first
                   ? std::make_unique<PromptGraphs>(*decoders.first, layouts_, logits_dtype_)
                   : nullptr),
        storage_(device_, layouts_, limits, logits_bytes_),
        slots_(limits.max_sequences),
        most_rows_(StepGraphs::padded(slots_.size())),
        inputs_(device_, most_rows_, capacity_),
        step_logits_(device_.allocate(most_rows_ * logits_bytes_)),
        scores_(device_.allocate(most_rows_ * vocabulary_ * size_of(DType::kFloat32))) {
    check_lengths(step_hints(decoders, limits));
  }

  void reset(int slot, const Encoded* encoded) override {
    slots_[slot] = {};
    if (encoded == nullptr) return;
    const int64_t source = encoded->mask.count();
    storage_.fit_source(source);
    steps_.set_source_capacity(storage_.source_capacity());
    device_.copy(storage_.source_mask(slot), encoded->mask.data(), encoded->mask.bytes());
    slots_[slot] = {{}, source, encoded->states};
  }

  void truncate(int slot, int64_t length) override { slots_[slot].tokens.resize(length); }

  void feed(int slot, std::span<const int32_t> tokens) override {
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
      count == 1 ? step({&slot, 1}, tokens.first(1)) : feed_alone(slot, tokens.first(count));
      tokens = tokens.subspan(count);
    }
  }

  void step(std::span<const int> slots, std::span<const int32_t> tokens) override {
    std::vector<int> together;
    std::vector<int32_t> their_tokens;
    for (size_t row = 0; row < slots.size(); ++row) {
      if (reach(slots[row]) == 0) {
        if (length(slots[row]) > 1 && !std::exchange(has_left_reach_, true)) {
          log(LogLevel::kInfo,
              "steps at a length such as {} are slower, because the model treats it apart",
              length(slots[row]));
        }
        feed_alone(slots[row], tokens.subspan(row, 1));
      } else {
        together.push_back(slots[row]);
        their_tokens.push_back(tokens[row]);
      }
    }
    if (!together.empty()) step_together(together, their_tokens);
  }

  void logits(int slot, std::span<float> logits) override {
    read_logits(device_, logits_dtype_, storage_.logits(slot), logits.first(vocabulary_));
  }

  void run(std::span<const Turn> turns, const OnToken& on_token) override {
    const auto is_in_reach = [&](const Turn& turn) { return reach(turn.slot) > 0; };
    if (!device_.target.is_cpu() && std::ranges::all_of(turns, is_in_reach)) {
      loop_on_device(turns, on_token);
    } else {
      loop_on_host(turns, on_token);
    }
  }

  bool is_in_place() const override { return true; }

 private:
  struct Slot {
    std::vector<int32_t> tokens;  // that the caches cover
    int64_t source = 0;
    Tensor states;
  };

  int64_t length(int slot) const { return std::ssize(slots_[slot].tokens); }
  int64_t reach(int slot) { return steps_.reach(length(slot), slots_[slot].source); }
  PromptGraphs& graphs_for(int64_t past) { return past == 0 && first_ ? *first_ : prompts_; }

  // An exporter that writes a branch or a file for later steps traces it with one new token, and
  // may leave out the causal mask.
  int64_t most_at_once(int64_t past) {
    constexpr int64_t kMostTokens = 2048;  // bounds the arena
    if (graphs_for(past).decoder().ports.takes_one_token) return 1;
    return !has_later_steps_ ? std::min(kMostTokens, capacity_) : past == 0 ? capacity_ : 1;
  }

  /// Fails now, rather than in mid-generation, if a prompt or a long sequence cannot run in place,
  /// as when a cache becomes a sliding window.
  void check_lengths(DecoderSizes sizes) {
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
      if (capacity_ > 1 && !steps_.holds(capacity_ - 1, source)) lower(capacity_ - 1, 1);
    } catch (const Error& error) {
      // The file may simply end before the slots do.
      if (error.status() != Status::kBadRequest) throw;
    }
  }

  Ports ports_from(int slot, void* logits) const {
    const StepInputs::Parts parts = inputs_.on_device();
    Ports ports{
        {parts.tokens, parts.places, parts.source_places, nullptr, storage_.source_mask(slot)},
        {logits}};
    std::ranges::copy(storage_.caches(slot), std::back_inserter(ports.inputs));
    return ports;
  }

  std::shared_ptr<std::byte> states_on_device(const Decoder& decoder, const Tensor& states) {
    const Port& port = decoder.model->file().inputs[decoder.ports.encoder_states.value_or(0)];
    require(states.shape().back() == port.dims.value_or(Dims{0}).back(), Status::kInvalidModel,
            "the encoder gives {}, which does not suit the decoder's '{}'", states.shape(),
            port.name);
    Tensor copy;
    const Strided given = as_dense(Strided::of(states), port.dtype.value_or(states.dtype()), copy);
    const int64_t bytes = given.count() * size_of(given.dtype);
    std::shared_ptr<std::byte> memory = device_.allocate(bytes);
    device_.copy(memory.get(), given.data, bytes);
    return memory;
  }

  void feed_alone(int slot, std::span<const int32_t> tokens) {
    Slot& state = slots_[slot];
    const int64_t past = length(slot);
    PromptGraphs& graphs = graphs_for(past);
    Ports ports = ports_from(slot, storage_.logits(slot));
    std::shared_ptr<std::byte> states;
    if (past == 0 && graphs.decoder().ports.encoder_states) {
      states = states_on_device(graphs.decoder(), state.states);
      ports.inputs[kStatesInput] = states.get();
    }
    inputs_.place(0, 0, past, state.source);
    std::ranges::copy(tokens, inputs_.on_host().tokens);
    graphs.run({past, std::ssize(tokens), state.source, capacity_, storage_.source_capacity(), 1},
               ports, [&](Executor& executor) { inputs_.upload(executor, std::ssize(tokens)); });
    state.tokens.insert(state.tokens.end(), tokens.begin(), tokens.end());
  }

  /// Gives the number of rows. Those that pad the batch borrow the first one's lengths.
  int64_t place_rows(std::span<const int> slots) {
    const int64_t rows = StepGraphs::padded(slots.size());
    for (int64_t row = 0; row < rows; ++row) {
      const bool pads = row >= std::ssize(slots);
      const int slot = slots[pads ? 0 : row];
      inputs_.place(row, pads ? -1 : slot, length(slot), slots_[slot].source);
    }
    return rows;
  }

  void step_together(std::span<const int> slots, std::span<const int32_t> tokens) {
    const int64_t rows = place_rows(slots);
    std::ranges::copy(tokens, inputs_.on_host().tokens);
    StepGraphs::Batch& batch = steps_.batch(rows);
    Executor& executor = steps_.executor();

    run_request(*model_, executor, *batch.plan, [&] {
      inputs_.upload(executor, rows);
      executor.launch(*batch.step, ports_from(0, step_logits_.get()));
      for (int64_t row = 0; row < std::ssize(slots); ++row)
        executor.copy(storage_.logits(slots[row]), step_logits_.get() + row * logits_bytes_,
                      logits_bytes_);
    });
    for (size_t row = 0; row < slots.size(); ++row)
      slots_[slots[row]].tokens.push_back(tokens[row]);
  }

  void loop_on_device(std::span<const Turn> turns, const OnToken& on_token) {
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
    run_request(*model_, executor, *batch.plan, [&] {
      inputs_.upload(executor, rows);
      batch.loop->run([&](int64_t row, int32_t token) {
        if (const std::optional<int32_t> fed = std::exchange(unfed[row], token))
          slots_[slots[row]].tokens.push_back(*fed);
        return on_token(slots[row], token);
      });
    });
  }

  // On a GPU this takes one round, after which the lengths may be in reach again.
  void loop_on_host(std::span<const Turn> turns, const OnToken& on_token) {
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
        const int32_t token = sample(row, slots_[turn.slot].tokens, turn.sampling);
        slots.push_back(turn.slot);
        unfed.push_back(token);
        goes_on &= on_token(turn.slot, token) && !turn.ends_with(token, round);
      }
    }
  }

  std::shared_ptr<Model> model_;
  Device& device_;
  int64_t capacity_, vocabulary_;
  DType logits_dtype_;
  int64_t logits_bytes_;
  bool has_later_steps_, has_left_reach_ = false;
  std::vector<CacheLayout> layouts_;
  StepGraphs steps_;
  PromptGraphs prompts_;
  std::unique_ptr<PromptGraphs> first_;
  CacheStorage storage_;
  std::vector<Slot> slots_;
  int64_t most_rows_;
  StepInputs inputs_;
  std::shared_ptr<std::byte> step_logits_, scores_;
};

}  // namespace

std::unique_ptr<Stepper> make_in_place(const Decoders& decoders, const StepperLimits& limits) {
  std::vector<CacheLayout> layouts = cache_layouts(decoders.main);
  try {
    return std::make_unique<InPlace>(decoders, limits, layouts);
  } catch (const Error& error) {
    if (error.status() != Status::kUnsupported || !is_half_width(layouts[0].dtype)) throw;
  }
  // Some 16-bit files attend in float32.
  for (CacheLayout& layout : layouts) layout.dtype = DType::kFloat32;
  return std::make_unique<InPlace>(decoders, limits, layouts);
}

}  // namespace reprise
