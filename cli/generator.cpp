#include "cli/generator.h"

#include <random>

#include "cli/console.h"
#include "cli/input_files.h"
#include "runtime/support/error.h"

namespace reprise::cli {

Generator::Generator(const std::string& path, const Options& options,
                     const std::vector<std::string>& encoder_inputs) {
  show_progress("loading " + path);
  rp_generator* generator = nullptr;
  check(rp_generator_load(path.c_str(), options.get(), &generator));
  handle_.reset(generator);
  if (rp_generator_encoder(generator) == nullptr) {
    require(encoder_inputs.empty(), Status::kInvalidArgument,
            "'{}' would be an input of the encoder, but the model has none", join(encoder_inputs));
    return;
  }
  const Model encoder(rp_generator_encoder(generator));
  if (encoder_inputs.empty())
    fail_listing_inputs(encoder, "the model has an encoder, which needs --input");
  const GivenInputs given = read_inputs(encoder, encoder_inputs, "attention_mask");
  for (size_t index = 0; index < given.size(); ++index) {
    if (const std::optional<Tensor>& tensor = given[index]) {
      input_names_.push_back(encoder.inputs()[index].name);
      inputs_.push_back(*tensor);
    }
  }
}

Generator::Sequence Generator::make_sequence(std::span<const int32_t> prompt) const {
  std::vector<rp_tensor> views = views_of(inputs_);
  for (size_t index = 0; index < views.size(); ++index)
    views[index].name = input_names_[index].c_str();
  rp_sequence* made = nullptr;
  check(rp_sequence_create(get(), views.data(), views.size(), &made));
  Sequence sequence(made, rp_sequence_release);
  check(rp_sequence_append(made, prompt.data(), prompt.size()));
  return sequence;
}

Flags SamplingFlags::flags() {
  return {
      number_flag("--temperature", "T", temperature_, 1e6,
                  "0 is greedy. Default: 1 with --top-k, --top-p, --min-p or --seed, else 0"),
      whole_flag("--top-k", top_k_, 0, INT32_MAX, "Sample from the N likeliest tokens"),
      number_flag("--top-p", "P", top_p_, 1, "Sample from the likeliest tokens that add up to P"),
      number_flag("--min-p", "P", min_p_, 1,
                  "Sample from tokens P times as likely as the likeliest"),
      number_flag("--repetition-penalty", "R", repetition_penalty_, 1e6,
                  "Divides the logits of tokens seen before. Default: 1"),
      whole_flag("--seed", seed_, 0, UINT64_MAX, "Default: a fresh one"),
  };
}

rp_generation SamplingFlags::generation() const {
  rp_generation generation = RP_GENERATION_DEFAULTS;
  generation.temperature =
      static_cast<float>(temperature_.value_or(top_k_ || top_p_ || min_p_ || seed_ ? 1 : 0));
  generation.top_k = static_cast<int32_t>(top_k_.value_or(0));
  generation.top_p = static_cast<float>(top_p_.value_or(1));
  generation.min_p = static_cast<float>(min_p_.value_or(0));
  generation.repetition_penalty = static_cast<float>(repetition_penalty_.value_or(1));
  generation.seed = seed_ ? *seed_ : std::random_device()();
  return generation;
}

}  // namespace reprise::cli
