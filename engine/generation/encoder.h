#pragma once

#include "engine/generation/stepper.h"
#include "engine/runner/runner.h"

namespace reprise {

/// The first half of an encoder-decoder model. Thread-safe.
class Encoder {
 public:
  explicit Encoder(std::shared_ptr<Model> model) : runner_(std::move(model)) {}

  /// For a batch of one. An attention_mask that is left out is all ones.
  Encoded run(std::span<const InputView> inputs);

 private:
  /// A copy that outlasts the next request.
  DeviceTensor kept(const InputView& view);

  std::mutex mutex_;
  Runner runner_;
};

}  // namespace reprise
