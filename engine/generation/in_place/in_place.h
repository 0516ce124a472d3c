#pragma once

#include "engine/generation/in_place/decoder_graphs.h"

namespace reprise {

/// Writes a paged KV cache in place, and runs every decode step of every sequence on one graph.
class InPlace final : public Stepper {
 public:
  InPlace(const Decoders& decoders, const StepperLimits& limits, std::vector<KvLayout> layouts);

  void logits(std::span<const Snapshot> sequences, std::span<float> rows) override;
  void run(std::span<const DecodeJob> jobs, const OnToken& on_token) override;
  bool is_in_place() const override { return true; }

 private:
  /// The rows that take part in a round are the first of its sequences.
  using Rows = std::vector<Row>;

  // in_place.cpp: which rows run, and their memory.
  /// Fails now, rather than in mid-generation, if a prompt or a long sequence cannot run in place,
  /// as when a cache becomes a sliding window.
  void check_lengths(DecoderSizes sizes);
  /// Calls `work` with rows for the sequences, and keeps what it computes. If memory runs out, it
  /// makes room for the next round, unless it has just done so for a lone sequence.
  template <class Sequence>
  void round(std::span<const Sequence> sequences, const std::function<void(Rows&)>& work);
  void match(Row& row);
  /// Takes blocks for all of a row's tokens, and sets later rows aside for that, or else this one.
  bool admit(Rows& rows, size_t index);
  void commit(Row& row) { blocks_.commit(row.lease, std::span(row.path).first(row.computed)); }

  // prefill.cpp
  /// Computes about `budget` tokens, `chunk` at a time. Gives the rows that can then sample or
  /// decode.
  std::vector<Row*> prefill(Rows& rows, int64_t chunk, int64_t budget);
  bool awaits_decode(const Row& row);
  int64_t most_at_once(int64_t past, int64_t chunk) const;
  PrefillGraphs& graphs_for(int64_t past) {
    return past == 0 && first_step_graphs_ ? *first_step_graphs_ : prefill_graphs_;
  }
  void feed(Row& row, int64_t count, std::byte* logits);
  void* states_on_device(const Decoder& decoder, const Tensor& states);

  // decode.cpp
  /// A row that is about to sample.
  struct Turn {
    Row* row;
    size_t index;
    const DecodeJob* job;
  };
  /// Takes blocks for up to `most` steps of all the rows, and gives how many steps they can take.
  int64_t reserve_steps(std::span<Row* const> rows, int64_t most);
  DecodeGraphs::Step step_for(std::span<Row* const> rows, int64_t steps);
  /// One step for those of the rows that lack a token.
  void decode(std::span<Row* const> rows);
  void decode_jobs(Rows& rows, std::span<Row* const> ready, std::span<const DecodeJob> jobs,
                   int64_t most_steps, const OnToken& on_token);
  void loop_on_device(std::span<const Turn> turns, int64_t steps, const OnToken& on_token);
  void loop_on_host(std::span<const Turn> turns, int64_t steps, const OnToken& on_token);
  std::vector<float> logits_on_host(const std::byte* logits) const;

  Decoders decoders_;
  std::shared_ptr<Model> model_;
  Residency& residency_;
  int64_t max_length_, vocabulary_;
  size_t max_sequences_;
  DType logits_dtype_;
  int64_t logits_bytes_;
  std::vector<KvLayout> layouts_;
  DecodeGraphs decode_graphs_;
  PrefillGraphs prefill_graphs_;
  std::unique_ptr<PrefillGraphs> first_step_graphs_;
  BlockManager blocks_;

  std::optional<StepInputs> prefill_inputs_;
  std::vector<std::shared_ptr<std::byte>> prefill_logits_;
  std::shared_ptr<std::byte> states_;
  int64_t states_bytes_ = 0;

  /// Lowered when memory runs out.
  size_t most_rows_;
  bool has_just_made_room_ = false, has_left_reach_ = false;
};

}  // namespace reprise
