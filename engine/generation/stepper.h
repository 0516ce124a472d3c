// What the generator's scheduler needs of a decoder and its KV cache.
#pragma once

#include "engine/generation/decoder_ports.h"
#include "engine/model.h"
#include "ops/primitives/sample/sample.h"

namespace reprise {

struct DecodeJob;

struct Decoder {
  std::shared_ptr<Model> model;
  DecoderPorts ports;
};

struct Decoders {
  Decoder main;
  /// Set where an exporter wrote another file for a sequence's first step, which has no past.
  std::optional<Decoder> first;
  /// See rope_switch.h.
  int64_t rope_switch = 0;

  /// How many tokens one run may take after `past` others. If it can be resumed that is `part`, or
  /// enough to pass the RoPE switch.
  int64_t most_tokens(int64_t past, int64_t part) const;
  /// Keys from one side of the RoPE switch are of no use on the other.
  bool is_past_switch(int64_t length) const { return rope_switch > 0 && length > rope_switch; }
  /// The job's own, but it ends at the RoPE switch.
  int64_t budget_of(const DecodeJob& job) const;
};

struct StepperLimits {
  /// How many sequences may run at once, if the user has said.
  std::optional<int> max_sequences;
  int64_t max_length = 0;
  /// Whether to run step by step even if the KV cache could be written in place.
  bool stepwise = false;
};

/// A tensor in a device's memory.
struct DeviceTensor {
  std::shared_ptr<std::byte> data;
  DType dtype = DType::kFloat32;
  Dims shape;

  InputView view() const { return {nullptr, dtype, true, shape, data.get()}; }
};

/// An encoder's results for one sequence.
struct Encoded {
  Tensor states;  // [1, source, width]
  Tensor mask;    // [1, source], int64
  /// Its input, if that is text.
  std::vector<int32_t> tokens;
  /// Where the encoder makes the cross-attention caches: these, by CachePorts::name.
  std::map<std::string, DeviceTensor> caches;
  /// Above 0, and never used again by its generator.
  int64_t id = 0;
};

/// A sequence as it stood when it was scheduled.
struct Snapshot {
  /// Stands for the sequence and its forks. It has no states if there is no encoder.
  std::shared_ptr<const Encoded> source;
  std::vector<int32_t> tokens;

  const Encoded* encoded() const { return source->states.count() > 0 ? source.get() : nullptr; }
};

struct Sampled {
  int32_t token;
  std::vector<TokenScore> logprobs;
};

/// One sequence's part in Stepper::run.
struct DecodeJob : Snapshot {
  Sampling sampling;
  RuleList rules;
  std::vector<int32_t> stop_tokens;
  /// How many tokens it may still make: at least 1, and within max_length.
  int64_t budget = 0;
  /// Set if it wants log-probabilities.
  std::optional<int32_t> top_logprobs;
  /// Its caller has had a token, and would notice a pause.
  bool has_begun = false;

  bool stops_at(int32_t token) const;
  /// On the host: what follows `sequence`.
  Sampled sample(std::span<const float> logits, std::span<const int32_t> sequence) const;
};

struct KvCacheUse {
  int64_t used_bytes = 0, allocated_bytes = 0;
};

/// A failure that is due to one job alone.
class JobError : public Error {
 public:
  JobError(size_t job, const Error& cause) : Error(cause), job(job) {}
  size_t job;
};

/// Runs the decoder on sequences. It computes what its KV cache lacks of each, so a caller need
/// not know what that holds. It is used by one thread at a time, which has checked that the tokens
/// are in the vocabulary and within max_length.
class Stepper {
 public:
  /// Returns whether to go on. It does not throw.
  using OnToken = std::function<bool(size_t job, const Sampled& sampled)>;

  virtual ~Stepper() = default;

  /// Writes a row for each sequence: the logits of its next token.
  virtual void logits(std::span<const Snapshot> sequences, std::span<float> rows) = 0;

  /// One round, in which the earlier jobs come first: some prefill, and then decode steps. A job
  /// finishes with a stop token, with kNoToken or with the last of its budget, and gets no token
  /// after that. The round ends then at the latest, or when `on_token` says so; a device that runs
  /// ahead may first deliver one more step, or with recurrent state all that it has taken.
  virtual void run(std::span<const DecodeJob> jobs, const OnToken& on_token) = 0;

  /// Whether one graph serves every decode step, with the KV cache written in place.
  virtual bool is_in_place() const = 0;
  /// Of the paged KV cache, in the latest round. Any thread may ask.
  virtual KvCacheUse kv_cache_use() const { return {}; }
};

/// Fills `logits` from a row of `dtype` on the device.
void read_logits(Device& device, DType dtype, const void* row, std::span<float> logits);

/// The first of the two below that the decoder and the limits allow.
std::unique_ptr<Stepper> make_stepper(const Decoders& decoders, const StepperLimits& limits);
/// Writes the KV cache in place. Fails, and says why, if the decoder does not allow that.
std::unique_ptr<Stepper> make_in_place(const Decoders& decoders, const StepperLimits& limits);
/// Runs any decoder as its file is written: one request for each step of each sequence, whose
/// presents stay on the device as the next step's pasts. Logs `why` it is used.
std::unique_ptr<Stepper> make_stepwise(const Decoders& decoders, const StepperLimits& limits,
                                       std::string_view why);

}  // namespace reprise
