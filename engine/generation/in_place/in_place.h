#pragma once

#include <algorithm>

#include "engine/generation/in_place/decoder_graphs.h"
#include "engine/generation/in_place/step_inputs.h"

namespace reprise {

/// Keeps the KV cache where it is, and runs every decode step of every sequence on one graph.
class InPlace final : public Stepper {
 public:
  InPlace(const Decoders& decoders, const StepperLimits& limits, std::vector<KvLayout> layouts);
  void reset(int slot, const Encoded* encoded) override;
  void truncate(int slot, int64_t length) override { slots_[slot].tokens.resize(length); }

  void prefill(int slot, std::span<const int32_t> tokens) override;
  void decode(std::span<const int> slots, std::span<const int32_t> tokens) override;
  void logits(int slot, std::span<float> logits) override;
  void run(std::span<const DecodeJob> jobs, const OnToken& on_token) override;
  bool is_in_place() const override { return true; }

 private:
  struct Slot {
    std::vector<int32_t> tokens;  // that the KV cache covers
    int64_t source = 0;
    Tensor states;
  };

  int64_t length(int slot) const { return std::ssize(slots_[slot].tokens); }
  int64_t reach(int slot) { return decode_graphs_.reach(length(slot), slots_[slot].source); }
  PrefillGraphs& graphs_for(int64_t past) {
    return past == 0 && first_step_graphs_ ? *first_step_graphs_ : prefill_graphs_;
  }

  int64_t most_at_once(int64_t past) const;
  /// Fails now, rather than in mid-generation, if a prompt or a long sequence cannot run in place,
  /// as when a cache becomes a sliding window.
  void check_lengths(DecoderSizes sizes);
  /// With the copy of the first `tokens` of the inputs.
  Io io_for(int slot, void* logits, int64_t tokens) const;
  void* states_on_device(const Decoder& decoder, const Tensor& states);
  void prefill_alone(int slot, std::span<const int32_t> tokens);
  /// Gives the number of rows. Those that pad the batch borrow the first one's lengths.
  int64_t place_rows(std::span<const int> slots);
  void decode_together(std::span<const int> slots, std::span<const int32_t> tokens);
  void loop_on_device(std::span<const DecodeJob> jobs, const OnToken& on_token);
  void loop_on_host(std::span<const DecodeJob> jobs, const OnToken& on_token);

  Decoders decoders_;
  std::shared_ptr<Model> model_;
  Residency& residency_;
  int64_t capacity_, vocabulary_;
  DType logits_dtype_;
  int64_t logits_bytes_;
  bool has_left_reach_ = false;
  std::vector<KvLayout> layouts_;
  DecodeGraphs decode_graphs_;
  PrefillGraphs prefill_graphs_;
  std::unique_ptr<PrefillGraphs> first_step_graphs_;
  KvCache kv_cache_;
  std::vector<Slot> slots_;
  int64_t most_rows_;
  StepInputs inputs_;
  std::shared_ptr<std::byte> step_logits_, scores_, states_;
  int64_t states_bytes_ = 0;
};

}  // namespace reprise
