#include "engine/generation/generator.h"

#include <algorithm>

#include "engine/generation/decoder_files.h"

namespace reprise {
namespace {

std::shared_ptr<Model> load_model(const std::string& path, const Options& options) {
  return std::make_shared<Model>([&] { return read_onnx(path); }, options);
}

Decoder load_decoder(const std::string& path, const DecoderConfig& config, const Options& options) {
  const std::shared_ptr<Model> model = load_model(path, options);
  return {model, with_context(path, [&] { return find_decoder_ports(model->file(), config); })};
}

/// For a further model, so that one memory limit bounds them all.
Options sharing_memory(Model& first) {
  Options options = first.options();
  options.pool = first.device().pool;
  options.memory_limit = 0;
  return options;
}

Decoders load_decoders(const DecoderFiles& files, const Options& options) {
  Decoders decoders{load_decoder(files.decoder, files.config, options)};
  if (!files.first_step.empty())
    decoders.first =
        load_decoder(files.first_step, files.config, sharing_memory(*decoders.main.model));

  // A cache that no step makes would be read while it is empty.
  const DecoderPorts& first = (decoders.first ? *decoders.first : decoders.main).ports;
  for (const CachePorts& cache : decoders.main.ports.caches) {
    const auto made = std::ranges::find(first.caches, cache.name, &CachePorts::name);
    require(!cache.past || (made != first.caches.end() && made->present), Status::kInvalidModel,
            "{} reads the cache '{}', but there is no decoder_model.onnx beside it that makes it",
            files.decoder, cache.name);
  }
  return decoders;
}

int64_t max_length_for(const DecoderConfig& config, const Options& options) {
  const int64_t wanted = options.max_length;
  return config.most_positions > 0 ? std::min(wanted, config.most_positions.value_or(0)) : wanted;
}

}  // namespace

Generator::Generator(const std::string& path, const Options& options) {
  require(options.outputs.empty() && !options.strict_shapes, Status::kInvalidArgument,
          "a generator takes neither the option 'output' nor 'strict_shapes'");
  const DecoderFiles files = find_decoder_files(path);
  const Decoders decoders = load_decoders(files, options);
  const DecoderPorts& ports = decoders.main.ports;
  decoder_model_ = decoders.main.model;
  SequenceRules rules{ports.vocabulary, max_length_for(files.config, options)};
  if (ports.needs_encoder()) {
    require(!files.encoder.empty(), Status::kInvalidModel,
            "{} needs an encoder, but there is no encoder_model.onnx beside it", files.decoder);
    encoder_model_ = load_model(files.encoder, sharing_memory(*decoder_model_));
    encoder_.emplace(encoder_model_);
    rules.start_token = files.config.start_token;
  }
  end_tokens_ = files.config.stop_tokens;
  std::erase_if(end_tokens_, [&](int32_t token) { return token >= ports.vocabulary; });

  std::unique_ptr<Stepper> stepper =
      make_stepper(decoders, {options.max_sequences, rules.max_length, options.stepwise});
  is_in_place_ = stepper->is_in_place();
  scheduler_ = std::make_shared<Scheduler>(std::move(stepper), options.max_sequences, rules);
  thread_ = std::thread([scheduler = scheduler_] { scheduler->serve(); });
}

Generator::~Generator() {
  if (scheduler_->close()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

std::shared_ptr<TokenSequence> Generator::make_sequence(std::span<const InputView> encoder_inputs) {
  if (encoder_) {
    return std::make_shared<TokenSequence>(
        with_context("the encoder", [&] { return encoder_->run(encoder_inputs); }));
  }
  require(encoder_inputs.empty(), Status::kBadRequest,
          "inputs were given for an encoder, but the model has none");
  return std::make_shared<TokenSequence>(Encoded());
}

}  // namespace reprise
