// A decoder's executables. Both classes refer to the decoder and the layouts that they are given.
#pragma once

#include "engine/executable.h"
#include "engine/generation/in_place/decoder_compiler.h"
#include "engine/generation/in_place/step_inputs.h"

namespace reprise {

/// Compiles the kernels of variants on other threads, and waits for those when it ends.
class BackgroundCompiler {
 public:
  explicit BackgroundCompiler(Model& model) : model_(model) {}

  /// Whether a graph can be built with no wait for them. The first call starts the work.
  bool has_compiled(const std::shared_ptr<Variant>& variant, const DecoderSizes& sizes);

 private:
  Model& model_;
  std::map<const Variant*, std::shared_future<void>> work_;
};

/// For any number of tokens of one sequence, or of several that have equal sizes. Each of the
/// latest sizes has a graph.
class PrefillGraphs {
 public:
  PrefillGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts, DType logits_dtype);

  /// Compiles the decoder again if no variant's guards hold.
  std::shared_ptr<Variant> variant_for(const DecoderSizes& sizes);
  bool is_compiled(const DecoderSizes& sizes) {
    return background_.has_compiled(variant_for(sizes), sizes);
  }
  Executable& ready_for(const DecoderSizes& sizes);
  void free_memory() { executables_.release_memory(); }

  const Decoder& decoder;

 private:
  const std::vector<KvLayout>& layouts_;
  DType logits_dtype_;
  std::vector<std::shared_ptr<Variant>> variants_;
  ExecutableCache executables_;
  BackgroundCompiler background_;
};

/// For one token of each of several sequences. A batch is padded to a power of two, and each such
/// size has one graph for all lengths up to a bound.
class DecodeGraphs {
 public:
  /// Of the one graph whose rows may be successive tokens. A GEMV takes as many.
  static constexpr int64_t kChainedRows = 8;

  struct Step {
    Executable& executable;
    StepInputs& inputs;
    std::byte* logits;  // [rows, vocabulary]
    float* scores;      // as many, for the sampler

    /// On a GPU: repeats it and the samples that `inputs` has prepared.
    void run_in_loop(const Io& io, const DecodeLoop::Deliver& deliver) const;
  };

  /// Fails with kUnsupported if the decoder cannot be batched.
  DecodeGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts,
               const DecoderSizes& hints, DType logits_dtype, int64_t max_length);

  const Dims& windows() const { return compiler_.windows(); }
  /// How many steps in a row, up to `most`, the graphs can take from these lengths. A file may
  /// treat some lengths apart, and the graphs know only one of its ways.
  int64_t reach(int64_t past, int64_t source, int64_t most);
  /// Whether so many sequences, or chained rows, can take a step with no wait for a compiler. If
  /// not, their kernels are compiled on another thread.
  bool serves(size_t sequences) { return rows_at_hand(sequences).has_value(); }
  bool can_chain() { return is_compiled({kChainedRows, true}); }
  /// For lengths up to these, which are in reach. It is valid until the next call.
  Step ready_for(size_t sequences, bool chains, int64_t past, int64_t source);
  void free_memory();

 private:
  using Batch = std::pair<int64_t, bool>;  // its rows, and whether they chain

  const std::shared_ptr<Variant>& variant_for(Batch batch);
  bool is_compiled(Batch batch);
  std::optional<int64_t> rows_at_hand(size_t sequences);
  bool holds(int64_t past, int64_t source) const;
  DecoderSizes bounds_for(int64_t past, int64_t source) const;
  /// The greatest sizes up to these that the graphs know.
  DecoderSizes within_reach(DecoderSizes sizes) const;

  const Decoder& decoder_;
  DecoderCompiler compiler_;
  DecoderSizes hints_;
  int64_t logit_bytes_, max_length_;
  std::map<Batch, std::shared_ptr<Variant>> variants_;
  /// For a source's length, whether each past is in reach.
  std::map<int64_t, std::vector<bool>> in_reach_;
  // A loop's graph has these addresses for good.
  std::map<Dims, StepInputs> inputs_;
  std::map<int64_t, std::shared_ptr<std::byte>> logits_;
  ExecutableCache executables_;
  std::set<Batch> compiled_;
  BackgroundCompiler background_;
};

}  // namespace reprise
