// What the generator's scheduler needs of a decoder and its KV cache.
#pragma once

#include "engine/generation/decoder_ports.h"
#include "engine/model.h"
#include "ops/primitives/sample/sample.h"

namespace reprise {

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
};

struct StepperLimits {
  int max_sequences = 1;
  /// Positions in each slot.
  int64_t capacity = 0;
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
};

/// One sequence's part in Stepper::run.
struct DecodeJob {
  int slot = 0;
  Sampling sampling;
  RuleList rules;
  std::vector<int32_t> stop_tokens;
  /// How many tokens it may still make: at least 1, and they fit in the slot.
  int64_t budget = 0;
  /// The whole sequence so far.
  std::vector<int32_t> tokens;
  /// Whether the last of `tokens` is still to be fed. If not, the slot holds its logits.
  bool is_pending = false;

  /// Whether this token finishes it, as the last of `count`.
  bool ends_with(int32_t token, int64_t count) const;
};

/// A failure that leaves the other slots as they were.
class SlotError : public Error {
 public:
  SlotError(int slot, const Error& cause) : Error(cause), slot(slot) {}
  int slot;
};

/// Holds a KV cache in each of several slots, and runs the decoder on them. It is used by one
/// thread at a time, which has checked that tokens are in the vocabulary and fit in their slot.
/// After a failure, the slots involved are truncated to nothing or reset before they are used
/// again.
class Stepper {
 public:
  /// Returns whether to go on. It does not throw.
  using OnToken = std::function<bool(int slot, int32_t token)>;

  virtual ~Stepper() = default;

  /// Empties the slot for another sequence. `encoded` is null for a model with no encoder.
  virtual void reset(int slot, const Encoded* encoded) = 0;
  /// Keeps the first `length` positions, and the encoder's results. The slot's logits are lost.
  virtual void truncate(int slot, int64_t length) = 0;

  /// Appends at least one token. The slot keeps the logits of the last until it is next changed,
  /// whatever the other slots do.
  virtual void prefill(int slot, std::span<const int32_t> tokens) = 0;
  /// Feeds one token to each of the slots, as one batch.
  virtual void decode(std::span<const int> slots, std::span<const int32_t> tokens) = 0;
  /// One for each token of the vocabulary.
  virtual void logits(int slot, std::span<float> logits) = 0;

  /// Repeats, for all jobs as one batch: feed the pending token if there is one, sample the next,
  /// and pass it to `on_token`. A job finishes with a stop token, with kNoToken or with the last
  /// of its budget, and gets no token after that. Returns once a job finishes or `on_token` says
  /// so; a device that runs ahead may first deliver one more round. Each slot then holds all of
  /// its sequence but the last token delivered.
  virtual void run(std::span<const DecodeJob> jobs, const OnToken& on_token) = 0;

  /// Whether one graph serves every decode step, with the KV cache written in place.
  virtual bool is_in_place() const = 0;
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
