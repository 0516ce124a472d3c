#pragma once

#include "engine/generation/encoder.h"
#include "engine/generation/scheduler.h"

namespace reprise {

/// A decoder, its encoder if it has one, and the thread that runs their sequences. Thread-safe.
class Generator {
 public:
  /// `path` is a decoder's file or an exporter's folder.
  Generator(const std::string& path, const Options& options);
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;
  /// Waits for the generations in progress, unless it is called from one of their callbacks.
  ~Generator();

  /// Runs the encoder, if there is one.
  std::shared_ptr<TokenSequence> make_sequence(std::span<const InputView> encoder_inputs);

  Scheduler& scheduler() { return *scheduler_; }
  const std::shared_ptr<Model>& decoder_model() const { return decoder_model_; }
  /// Null if there is none.
  const std::shared_ptr<Model>& encoder_model() const { return encoder_model_; }
  bool is_in_place() const { return is_in_place_; }

 private:
  std::shared_ptr<Model> decoder_model_, encoder_model_;
  std::optional<Encoder> encoder_;
  bool is_in_place_ = false;
  std::atomic<int64_t> sequences_made_ = 0;
  /// The thread shares it, and so may outlive this object.
  std::shared_ptr<Scheduler> scheduler_;
  std::thread thread_;
};

}  // namespace reprise
