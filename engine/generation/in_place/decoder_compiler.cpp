#include "engine/generation/in_place/decoder_compiler.h"

#include <algorithm>

#include "loaders/onnx/lower.h"

namespace reprise {
namespace {

constexpr Status kUnsupported = Status::kUnsupported;
enum Symbol { kPast, kCount, kSource, kPrompts };

bool is_state(const CachePorts& cache) {
  return cache.past && !cache.length_axis && !cache.is_cross;
}

/// The head size of the keys that go with these values, or 0.
int64_t size_of_keys(const DecoderPorts& ports, const CachePorts& values) {
  constexpr std::string_view kValue = "value";
  std::string name = values.name;
  const size_t at = name.rfind(kValue);
  if (at == std::string::npos) return 0;
  const auto keys =
      std::ranges::find(ports.caches, name.replace(at, kValue.size(), "key"), &CachePorts::name);
  return keys != ports.caches.end() && !keys->empty_shape.empty() ? keys->empty_shape.back() : 0;
}

/// Makes the file's inputs out of those of a compiled decoder.
class Feeder {
 public:
  Feeder(Builder& b, const Decoder& decoder, const DecoderSizes& hints)
      : b_(b),
        ports_(decoder.ports),
        declared_(decoder.model->file().inputs),
        hints_(hints.symbols()),
        past_(hints.past == 0 ? b.guards.fix(symbol(kPast)) : symbol(kPast)),
        count_(hints.count == 1 ? b.guards.fix(symbol(kCount)) : symbol(kCount)),
        inputs(declared_.size()),
        tokens(b.input(kTokensInput, DType::kInt64, {1, count_})),
        sequence_table(b.input(kSequenceTableInput, DType::kInt64, {1, 2})),
        source_table(b.input(kSourceTableInput, DType::kInt64, {1, 2})),
        block_table(b.input(kBlockTableInput, DType::kInt64, {1})),
        window_table(b.input(kWindowTableInput, DType::kInt64, {1})) {
    give(ports_.tokens, {1, count_}, tokens);
    give(ports_.mask, {1, past_ + count_}, integer_literal(1));
    give(ports_.positions, {1, count_}, position(1) + size_expr(past_));
    give(ports_.cache_positions, {count_}, position(0) + size_expr(past_));
    give(ports_.token_types, {1, count_}, integer_literal(0));
    give(ports_.use_cache_branch, {1}, integer_literal(past_ == 0 ? 0 : 1));
    if (ports_.needs_encoder()) give_source();
  }

  /// Its present is yet to be set.
  KvTensor cache(const CachePorts& ports, const KvLayout& layout, int port) {
    const Size length = past_ == 0 || !layout.is_cross ? past_ : symbol(kSource);
    Value* past = nullptr;
    if (ports.past) {
      // No program reads a past, so its port need only differ from the others.
      past = b_.input(-port, ports.dtype, {1, layout.kv_heads, length, layout.head_size});
      inputs[*ports.past] = past;
    }
    return {layout, past, nullptr, layout.window > 0 ? window_table : block_table,
            layout.is_cross ? source_table : sequence_table};
  }

  /// Gives the load, or null in a first step, whose state is zeros.
  Value* load(const StateLayout& layout) {
    Value* loaded = past_ == 0 ? nullptr : b_.add(layout.access, {block_table, sequence_table})[0];
    const Shape shape = to_shape(layout.ports->empty_shape);
    inputs[layout.ports->past.value_or(0)] = loaded != nullptr
                                                 ? b_.reshape(loaded, shape)
                                                 : b_.fill(shape, literal(0, layout.ports->dtype));
    return loaded;
  }

  Value* store(StateLayout layout, Value* present, Value* loaded) {
    require(present->dtype == layout.ports->dtype &&
                b_.guards.equal(present->shape, to_shape(layout.ports->empty_shape)),
            kUnsupported, "the state '{}' changes its type or shape", layout.ports->name);
    std::vector operands{block_table, sequence_table,
                         b_.reshape(present, {1, layout.access.elements})};
    if (loaded != nullptr) operands.push_back(loaded);
    layout.access.stores = true;
    return b_.add(layout.access, operands)[0];
  }

 private:
  Size symbol(Symbol which) const { return Size::symbol(which, hints_[which]); }

  void give(std::optional<int> port, const Shape& shape, const Expr& element) {
    if (!port) return;
    const Port& declared = declared_[*port];
    Value* value = b_.map(shape, cast(element, declared.dtype.value_or(DType::kInt64)));
    const Shape full = with_declared_rank(shape, declared);
    inputs[*port] =
        full.size() > shape.size() ? b_.broadcast(value, full) : b_.reshape(value, full);
  }

  void give_source() {
    const Size source = symbol(kSource);
    source_mask = b_.input(kSourceMaskInput, DType::kInt64, {1, source});
    give(ports_.encoder_mask, {1, source}, source_mask);
    if (!ports_.encoder_states) return;
    const Port& states = declared_[*ports_.encoder_states];
    require(states.dtype && states.dims && states.dims->size() == 3 && states.dims->back() > 0,
            kUnsupported, "the file does not fix the type and width of '{}'", states.name);
    inputs[*ports_.encoder_states] =
        b_.input(kStatesInput, *states.dtype, {1, source, states.dims->back()});
  }

  Builder& b_;
  const DecoderPorts& ports_;
  const std::vector<Port>& declared_;
  Dims hints_;
  Size past_, count_;

 public:
  std::vector<Value*> inputs;
  Value *tokens, *sequence_table, *source_table, *block_table, *window_table,
      *source_mask = nullptr;
};

}  // namespace

std::vector<KvLayout> kv_layouts(const Decoder& decoder, bool in_float32, const Dims& windows) {
  require(decoder.ports.takes_past(), kUnsupported, "the model takes no cache");
  const PassOptions options = decoder.model->pass_options();
  std::vector<KvLayout> layouts;
  std::array<int64_t, 3> ends{};  // cross-attention and sliding windows have blocks of their own
  for (const CachePorts& cache : decoder.ports.caches) {
    if (!cache.past || is_state(cache)) continue;
    require(!cache.is_from_encoder, kUnsupported, "the encoder makes the cache '{}'", cache.name);
    const Dims& shape = cache.empty_shape;
    require(shape.size() == 4 && shape[0] == 1 && cache.length_axis == 2, kUnsupported,
            "the cache '{}' is not [batch, heads, length, width]", cache.name);
    const DType dtype = in_float32                      ? DType::kFloat32
                        : options.float32_nodes.empty() ? options.gemm_dtype(cache.dtype, {})
                                                        : cache.dtype;
    const int64_t padded = std::max(shape[3], size_of_keys(decoder.ports, cache));
    const int64_t window = windows.empty() ? 0 : windows[layouts.size()];
    int64_t& end = ends.at(window > 0 ? 2 : cache.is_cross ? 1 : 0);
    layouts.push_back({cache.name, cache.is_cross, dtype, shape[1], shape[3], padded, window, end});
    end += layouts.back().bytes();
  }
  return layouts;
}

std::vector<StateLayout> state_layouts(const Decoder& decoder) {
  constexpr int64_t kAlignment = 256;
  std::vector<StateLayout> layouts;
  int64_t end = 0;
  for (const CachePorts& cache : decoder.ports.caches) {
    if (!is_state(cache)) continue;
    const StateAccess access{cache.dtype, element_count(cache.empty_shape), end};
    require(access.elements > 0 && cache.dtype != DType::kString && !is_storage_only(cache.dtype),
            kUnsupported, "the state '{}' is empty, or has a type that cannot be copied",
            cache.name);
    layouts.push_back({&cache, access});
    end += round_up(access.bytes(), kAlignment);
  }
  return layouts;
}

DType logits_dtype(const Decoder& decoder) {
  return decoder.model->file().outputs[decoder.ports.logits].dtype.value_or(DType::kFloat32);
}

DecoderCompiler::DecoderCompiler(const Decoder& decoder, const std::vector<KvLayout>& layouts,
                                 const DecoderSizes& hints, DType logits_dtype)
    : decoder_(decoder),
      layouts_(layouts),
      hints_(hints),
      logits_dtype_(logits_dtype),
      graph_(decoder.model->constants()) {}

std::shared_ptr<Variant> DecoderCompiler::prefill() {
  Pipeline pipeline = for_one_sequence();
  pipeline.after_fusion.emplace_back([&](Graph& graph) {
    const Size prompts = Size::symbol(kPrompts, hints_.prompts);
    if (!graph.guards.less(1, prompts)) return;
    graph.outputs = {after_attentions(graph)};
    batch(graph, {prompts});
  });
  return compile(*decoder_.model, graph_, pipeline);
}

std::shared_ptr<Variant> DecoderCompiler::decode(int64_t rows, bool chains) {
  Pipeline pipeline = outputs_.empty() ? for_one_sequence() : Pipeline();
  pipeline.after_fusion.emplace_back([&](Graph& graph) {
    if (outputs_.empty()) outputs_ = graph.outputs;
    graph.outputs = outputs_;
    batch(graph, {rows, {}, {{kPast, sequence_table_}, {kSource, source_table_}}, chains});
  });
  return compile(*decoder_.model, graph_, pipeline);
}

Pipeline DecoderCompiler::for_one_sequence() {
  const auto attend = [this](Graph& graph) {
    windows_ = attend_in_place(graph, kv_tensors_, decoder_.model->pass_options());
  };
  return {.lower = std::bind_front(&DecoderCompiler::lower_decoder, this),
          .before_fusion = {attend, std::bind_front(&DecoderCompiler::keep_last_logits, this)},
          .after_fusion = {widen_residuals,
                           std::bind_front(&DecoderCompiler::require_no_encoder_states, this)}};
}

void DecoderCompiler::lower_decoder(Graph& graph) {
  Builder b(graph);
  Feeder feeder(b, decoder_, hints_);
  tokens_ = feeder.tokens;
  sequence_table_ = feeder.sequence_table;
  source_table_ = feeder.source_table;
  source_mask_ = feeder.source_mask;
  std::vector<std::optional<int>> presents;
  for (const KvLayout& layout : layouts_) {
    const auto ports = std::ranges::find(decoder_.ports.caches, layout.name, &CachePorts::name);
    require(ports != decoder_.ports.caches.end(), kUnsupported, "the first step has no cache '{}'",
            layout.name);
    kv_tensors_.push_back(feeder.cache(*ports, layout, 1 + static_cast<int>(kv_tensors_.size())));
    presents.push_back(layout.is_cross && hints_.past > 0 ? std::nullopt : ports->present);
  }
  std::vector<std::pair<StateLayout, Value*>> states;
  for (const StateLayout& layout : state_layouts(decoder_))
    states.emplace_back(layout, feeder.load(layout));
  require(std::ranges::count(feeder.inputs, nullptr) == 0, kUnsupported,
          "the first step reads a cache that the later ones do not");

  const std::vector<Value*> outputs = lower_with_inputs(decoder_.model->file(), b, feeder.inputs);
  for (size_t index = 0; index < kv_tensors_.size(); ++index)
    kv_tensors_[index].present = presents[index] ? outputs[*presents[index]] : nullptr;
  graph.outputs = {outputs[decoder_.ports.logits]};
  for (const auto& [layout, loaded] : states)
    graph.outputs.push_back(
        feeder.store(layout, outputs[layout.ports->present.value_or(0)], loaded));
}

void DecoderCompiler::keep_last_logits(Graph& graph) const {
  Builder b(graph);
  Value* logits = graph.outputs[0];
  const int64_t vocabulary = decoder_.ports.vocabulary;
  require(logits->rank() > 0 && b.guards.equal(logits->dim(-1), vocabulary), kUnsupported,
          "the logits are {}, but the vocabulary has {} tokens", *logits, vocabulary);
  for (int axis = 0; axis + 1 < logits->rank(); ++axis) logits = last_position(b, logits, axis);
  graph.outputs[0] = b.cast(b.reshape(logits, {vocabulary}), logits_dtype_);
}

void DecoderCompiler::require_no_encoder_states(const Graph& graph) const {
  for (const Op* op : graph.live_ops()) {
    const auto* input = op->as<Input>();
    require(input == nullptr || input->port != kStatesInput || hints_.past == 0, kUnsupported,
            "every step reads the encoder's results, rather than a cache of them");
  }
}

void DecoderCompiler::batch(Graph& graph, BatchInputs inputs) const {
  Builder b(graph);
  for (const Value* input : {tokens_, sequence_table_, source_table_, source_mask_}) {
    if (input == nullptr) continue;
    inputs.by_row[input] = b.input(input->from<Input>()->port, input->dtype,
                                   {inputs.rows, input->dim(0), input->dim(1)});
  }
  batch_sequences(graph, inputs);
}

}  // namespace reprise
