#include "engine/generation/generator.h"

#include <algorithm>

#include "engine/generation/decoder_files.h"
#include "engine/generation/embedding.h"
#include "engine/generation/rope_switch.h"

namespace reprise {
namespace {

/// A KV cache that drops what has left its attention's window gives the same results as one that
/// keeps it all, which is the form that generation can write in place, cut back and feed in parts.
void keep_whole_caches(OnnxModel& file) {
  for (Node& node : file.nodes) {
    if (node.op_type == "GroupQueryAttention") node.attributes.erase("sliding_window_cache");
  }
}

Decoder load_decoder(const std::string& path, const DecoderFiles& files, const Options& options) {
  const auto read = [&] {
    OnnxModel file = read_onnx(path);
    keep_whole_caches(file);
    if (!takes_embeddings(file)) return file;
    require(!files.embedding.empty(), Status::kUnsupported,
            "{} takes 'inputs_embeds', but neither genai_config.json nor an embed_tokens.onnx "
            "beside it gives a model that makes them",
            path);
    const OnnxModel embedding = read_onnx(files.embedding);
    with_context(files.embedding, [&] { join_embedding(file, embedding); });
    return file;
  };
  const auto model = std::make_shared<Model>(read, options);
  return {model,
          with_context(path, [&] { return find_decoder_ports(model->file(), files.config); })};
}

/// For a further model, so that one memory limit bounds them all.
Options sharing_memory(Model& first) {
  Options options = first.options();
  options.pool = first.residency().pool;
  options.memory_limit = 0;
  return options;
}

Decoders load_decoders(const DecoderFiles& files, const Options& options) {
  Decoders decoders{load_decoder(files.decoder, files, options)};
  if (!files.first_step.empty())
    decoders.first = load_decoder(files.first_step, files, sharing_memory(*decoders.main.model));
  return decoders;
}

/// A cache that nothing makes would be read while it is empty.
void find_cache_makers(Decoders& decoders, const Model* encoder, const std::string& path) {
  const DecoderPorts& first = (decoders.first ? *decoders.first : decoders.main).ports;
  for (CachePorts& cache : decoders.main.ports.caches) {
    const auto made = std::ranges::find(first.caches, cache.name, &CachePorts::name);
    if (!cache.past || (made != first.caches.end() && made->present)) continue;
    const auto makes_it = [&](const Port& output) { return cache_name(output.name) == cache.name; };
    cache.is_from_encoder =
        encoder != nullptr && std::ranges::any_of(encoder->file().outputs, makes_it);
    require(cache.is_from_encoder, Status::kInvalidModel,
            "{} reads the cache '{}', but there is no decoder_model.onnx beside it that makes it",
            path, cache.name);
  }
}

int64_t max_length_for(const DecoderConfig& config, const Options& options) {
  constexpr int kWhereNoneIsKnown = 4096;
  if (config.most_positions.value_or(0) <= 0) return options.max_length.value_or(kWhereNoneIsKnown);
  return std::min<int64_t>(options.max_length.value_or(1 << 30), config.most_positions.value_or(0));
}

}  // namespace

Generator::Generator(const std::string& path, const Options& options) {
  require(options.outputs.empty() && !options.strict_shapes, Status::kInvalidArgument,
          "a generator takes neither the option 'output' nor 'strict_shapes'");
  const DecoderFiles files = find_decoder_files(path);
  Decoders decoders = load_decoders(files, options);
  const DecoderPorts& ports = decoders.main.ports;
  decoder_model_ = decoders.main.model;
  if (ports.needs_encoder() && !files.encoder.empty()) {
    encoder_model_ = std::make_shared<Model>([&] { return read_onnx(files.encoder); },
                                             sharing_memory(*decoder_model_));
    encoder_.emplace(encoder_model_);
  }
  find_cache_makers(decoders, encoder_model_.get(), files.decoder);
  require(encoder_ || !ports.needs_encoder(), Status::kInvalidModel,
          "{} needs an encoder, but there is no encoder_model.onnx beside it", files.decoder);

  SequenceRules rules{.vocabulary = ports.vocabulary,
                      .max_length = max_length_for(files.config, options),
                      .default_max_new_tokens = options.default_max_new_tokens,
                      .config = files.config.generation};
  if (!encoder_) rules.config.start_token.reset();
  std::erase_if(rules.config.eos_tokens, [&](int32_t token) { return token >= ports.vocabulary; });
  decoders.rope_switch = find_rope_switch(decoder_model_->file(), ports, rules.max_length);
  // Only a run that ends past the switch takes the later tables.
  if (decoders.rope_switch > 0 && decoders.most_tokens(0, 1) == 1)
    rules.max_length = decoders.rope_switch;

  std::unique_ptr<Stepper> stepper =
      make_stepper(decoders, {options.max_sequences, rules.max_length, options.stepwise});
  is_in_place_ = stepper->is_in_place();
  scheduler_ = std::make_shared<Scheduler>(std::move(stepper), rules);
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
  require(encoder_ || encoder_inputs.empty(), Status::kBadRequest,
          "inputs were given for an encoder, but the model has none");
  Encoded encoded;
  if (encoder_)
    encoded = with_context("the encoder", [&] { return encoder_->run(encoder_inputs); });
  encoded.id = ++sequences_made_;
  return std::make_shared<TokenSequence>(
      Snapshot{std::make_shared<const Encoded>(std::move(encoded))});
}

}  // namespace reprise
