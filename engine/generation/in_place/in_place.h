#pragma once

#include "engine/generation/in_place/decoder_graphs.h"
#include "engine/generation/in_place/drafter.h"

namespace reprise {

/// Writes a paged KV cache in place, and runs every decode step of every sequence on one graph.
class InPlace final : public Stepper {
 public:
  InPlace(const Decoders& decoders, const StepperLimits& limits, std::vector<KvLayout> layouts);

  void logits(std::span<const Snapshot> sequences, std::span<float> logits) override;
  void run(std::span<const DecodeJob> jobs, const OnToken& on_token) override;
  bool is_in_place() const override { return true; }
  KvCacheUse kv_cache_use() const override { return {used_bytes_, allocated_bytes_}; }
  /// For each layout, the sliding window that a sequence may outgrow, or 0.
  Dims windows() const;

 private:
  /// The rows that take part in a round are the first of its sequences.
  using Rows = std::vector<Row>;

  // in_place.cpp: which rows run, and their memory.
  /// Fails now, rather than in mid-generation, if a prompt or a long sequence cannot run in place,
  /// as when a cache becomes a sliding window.
  void check_lengths(DecoderSizes sizes);
  /// Calls `work` with rows for up to `most` sequences, and keeps what it computes. If memory runs
  /// out, it makes room for the next round, unless it has done all it can for a lone sequence.
  template <class Sequence>
  void round(std::span<const Sequence> sequences, size_t most,
             const std::function<void(Rows&)>& work);
  void note_progress();
  void match(Row& row);
  void match_blocks(Row& row, std::span<const int32_t> tokens);
  /// Takes blocks for all of a row's tokens, or in a window for its next chunk. It sets later rows
  /// aside for that, or else this one.
  bool admit(Rows& rows, size_t index);
  /// Lets the row write its path up to `length`. It returns as BlockManager's does.
  bool reserve(Row& row, int64_t length, BlockManager::Need need);
  void commit(Row& row);
  void publish_use();

  // prefill.cpp
  /// Computes about `budget` tokens, `chunk` at a time. Gives the rows that can then sample or
  /// decode.
  std::vector<Row*> prefill(Rows& rows, int64_t chunk, int64_t budget);
  bool awaits_decode(const Row& row);
  int64_t most_at_once(int64_t past, int64_t chunk) const;
  PrefillGraphs& graphs_for(int64_t past) {
    return past == 0 && first_step_graphs_ ? *first_step_graphs_ : prefill_graphs_;
  }
  /// The first of these rows that can be prefilled together, in about so many tokens.
  std::vector<Feed> prompts_alike(std::span<Row> rows, int64_t budget);
  /// Feeds those all but their last tokens, in one launch. Returns the tokens that it took.
  int64_t feed_together(std::span<Row> rows, int64_t budget);
  StepInputs& inputs_for(const DecoderSizes& sizes);
  void feed(Row& row, int64_t count, std::byte* logits);
  void* states_on_device(const Decoder& decoder, const Tensor& states);

  // decode.cpp
  /// A row that is about to sample.
  struct Turn {
    Row* row;
    size_t index;
    const DecodeJob* job;
    int64_t budget_left;
  };
  /// Delivers the row's next token. Returns whether the round may go on.
  static bool take(Turn& turn, const Sampled& sampled, const OnToken& on_token);
  /// Takes blocks for up to `most` steps of all the rows, and gives how many steps they can take.
  int64_t reserve_steps(std::span<Row* const> rows, int64_t most);
  DecodeGraphs::Step step_for(std::span<const Feed> feeds, int64_t steps, bool chains = false);
  /// One step for those of the rows that lack a token.
  void decode(std::span<Row* const> rows);
  void decode_jobs(Rows& rows, std::span<Row* const> ready, std::span<const DecodeJob> jobs,
                   int64_t most_steps, const OnToken& on_token);
  /// With `drafts`, these two stop once a row has a draft.
  void loop_on_device(std::span<Turn> turns, int64_t steps, bool drafts, const OnToken& on_token);
  void loop_on_host(std::span<Turn> turns, int64_t steps, bool drafts, const OnToken& on_token);
  std::vector<float> logits_on_host(const std::byte* logits) const;

  // speculation.cpp
  bool may_speculate(std::span<const Turn> turns) const;
  void give_up_drafts(const Error& error);
  /// For one of so many turns, which share a step's rows.
  std::vector<int32_t> draft_for(const Turn& turn, size_t turns);
  /// Takes steps for as long as there are drafts. Returns whether it took any.
  bool speculate(std::span<Turn> turns, const OnToken& on_token);
  /// For each turn, the samples that equal its draft, and the one after them. Empty if there is no
  /// draft, or the step cannot be taken.
  std::vector<std::vector<Sampled>> verify(std::span<const Turn> turns,
                                           std::span<const std::vector<int32_t>> drafts);
  std::vector<Sampled> sample_step(const DecodeGraphs::Step& step, std::span<const Feed> feeds,
                                   std::span<const DecodeJob* const> jobs);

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
  BlockManager blocks_, window_blocks_;
  StateCache states_;
  Drafter drafter_;
  std::atomic<int64_t> used_bytes_ = 0, allocated_bytes_ = 0;

  std::optional<StepInputs> prefill_inputs_, prompts_inputs_;
  bool batches_prompts_;
  std::vector<std::shared_ptr<std::byte>> prefill_logits_;
  std::shared_ptr<std::byte> encoder_states_;
  int64_t encoder_states_bytes_ = 0;

  /// Lowered when memory runs out.
  size_t most_rows_;
  int64_t most_chunk_;
  bool has_just_made_room_ = false, has_left_reach_ = false;
};

}  // namespace reprise
