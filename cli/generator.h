// The generation API with C++ ownership and exceptions.
#pragma once

#include <span>

#include "cli/flags.h"
#include "cli/library.h"
#include "reprise/generate.h"

namespace reprise::cli {

class Generator {
 public:
  /// `encoder_inputs` are the arguments of --input.
  Generator(const std::string& path, const Options& options,
            const std::vector<std::string>& encoder_inputs);
  rp_generator* get() const { return handle_.get(); }
  rp_model* decoder() const { return rp_generator_decoder(get()); }

  using Sequence = std::unique_ptr<rp_sequence, void (*)(rp_sequence*)>;
  /// Runs the encoder, if there is one.
  Sequence make_sequence(std::span<const int32_t> prompt) const;

 private:
  std::unique_ptr<rp_generator, void (*)(rp_generator*)> handle_{nullptr, rp_generator_release};
  std::vector<std::string> input_names_;
  std::vector<Tensor> inputs_;
};

/// How tokens are sampled, for both `generate` and `bench --generate`.
class SamplingFlags {
 public:
  Flags flags();
  /// Greedy, unless a temperature, top-k, top-p, min-p or seed was given.
  rp_generation generation() const;

 private:
  std::optional<double> temperature_, top_p_, min_p_, repetition_penalty_;
  std::optional<uint64_t> top_k_, seed_;
};

constexpr uint64_t kMostTokens = 1 << 24;
constexpr const char* kStepwiseHelp = "Run the decoder as its file is written, one step at a time";

}  // namespace reprise::cli
