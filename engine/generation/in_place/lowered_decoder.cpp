#include "engine/generation/in_place/lowered_decoder.h"

#include <algorithm>

#include "loaders/onnx/lower.h"

namespace reprise {
namespace {

constexpr Status kUnsupported = Status::kUnsupported;
enum Symbol { kPast, kCount, kSource, kCapacity, kSourceCapacity, kSlots };

/// Makes the file's inputs out of those of a lowered decoder.
class Feeder {
 public:
  Feeder(Builder& b, const Decoder& decoder, const DecoderSizes& hints)
      : b_(b),
        ports_(decoder.ports),
        declared_(decoder.model->file().inputs),
        hints_(hints.symbols()),
        past_(hints.past == 0 ? b.guards.fix(symbol(kPast)) : symbol(kPast)),
        count_(hints.count == 1 ? b.guards.fix(symbol(kCount)) : symbol(kCount)),
        slots_(hints.slots == 1 ? 1 : symbol(kSlots)),
        inputs(declared_.size()),
        tokens(b.input(kTokensInput, DType::kInt64, {1, count_})),
        places(b.input(kPlacesInput, DType::kInt64, {1, 2})),
        source_places(b.input(kSourcePlacesInput, DType::kInt64, {1, 2})) {
    give(ports_.tokens, {1, count_}, tokens);
    give(ports_.mask, {1, past_ + count_}, integer_literal(1));
    give(ports_.positions, {1, count_}, position(1) + size_expr(past_));
    give(ports_.cache_positions, {count_}, position(0) + size_expr(past_));
    give(ports_.token_types, {1, count_}, integer_literal(0));
    give(ports_.use_cache_branch, {1}, integer_literal(past_ == 0 ? 0 : 1));
    if (ports_.needs_encoder()) give_source();
  }

  /// Its present is yet to be set.
  Cache cache(const CachePorts& ports, const CacheLayout& layout, int port) {
    const Size length = past_ == 0 || !layout.is_cross ? past_ : symbol(kSource);
    const Size capacity = symbol(layout.is_cross ? kSourceCapacity : kCapacity);
    Value* past = nullptr;
    if (ports.past) {
      // No program reads a past, so its port need only differ from the others.
      past = b_.input(-port, ports.dtype, {1, layout.groups, length, layout.width});
      inputs[*ports.past] = past;
    }
    return {layout.name, past, nullptr,
            b_.input(port, layout.dtype, {slots_, layout.groups, capacity, layout.width}),
            layout.is_cross ? source_places : places};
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
    Value* masks = b_.input(kSourceMaskInput, DType::kInt64, {slots_, symbol(kSourceCapacity)});
    const Expr slot = lookup(source_places, {integer_literal(0), integer_literal(0)});
    give(ports_.encoder_mask, {1, source}, lookup(masks, {slot, position(1)}));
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
  Size past_, count_, slots_;

 public:
  std::vector<Value*> inputs;
  Value *tokens, *places, *source_places;
};

Value* last_logits(Builder& b, Value* logits, int64_t vocabulary) {
  require(logits->rank() > 0 && b.guards.equal(logits->dim(-1), vocabulary), kUnsupported,
          "the logits are {}, but the vocabulary has {} tokens", *logits, vocabulary);
  for (int axis = 0; axis + 1 < logits->rank(); ++axis) logits = last_position(b, logits, axis);
  return b.reshape(logits, {vocabulary});
}

}  // namespace

DType logits_dtype(const Decoder& decoder) {
  return decoder.model->file().outputs[decoder.ports.logits].dtype.value_or(DType::kFloat32);
}

LoweredDecoder::LoweredDecoder(const Decoder& decoder, const std::vector<CacheLayout>& layouts,
                               const DecoderSizes& hints, DType logits_dtype)
    : model_(*decoder.model), graph_(model_.constants()) {
  Builder b(graph_);
  Feeder feeder(b, decoder, hints);
  tokens_ = feeder.tokens;
  places_ = feeder.places;
  source_places_ = feeder.source_places;
  std::vector<Cache> caches;
  std::vector<std::optional<int>> presents;
  for (const CacheLayout& layout : layouts) {
    const auto ports = std::ranges::find(decoder.ports.caches, layout.name, &CachePorts::name);
    require(ports != decoder.ports.caches.end(), kUnsupported, "the first step has no cache '{}'",
            layout.name);
    caches.push_back(
        feeder.cache(*ports, layout, kFirstCacheInput + static_cast<int>(caches.size())));
    presents.push_back(layout.is_cross && hints.past > 0 ? std::nullopt : ports->present);
  }
  require(std::ranges::count(feeder.inputs, nullptr) == 0, kUnsupported,
          "the first step reads a cache that the later ones do not");

  const std::vector<Value*> outputs = lower_with_inputs(model_.file(), b, feeder.inputs);
  for (size_t index = 0; index < caches.size(); ++index)
    caches[index].present = presents[index] ? outputs[*presents[index]] : nullptr;
  graph_.outputs = {outputs[decoder.ports.logits]};
  PassOptions options = model_.pass_options();
  attend_in_place(graph_, caches, options);
  b.nodes.clear();
  graph_.outputs = {
      b.cast(last_logits(b, graph_.outputs[0], decoder.ports.vocabulary), logits_dtype)};
  options.forms_gemvs = false;
  run_passes(graph_, options);
  widen_residuals(graph_);
  logits_ = graph_.outputs[0];
  for (const Op* op : graph_.live_ops()) {
    const auto* input = op->as<Input>();
    require(input == nullptr || input->port != kStatesInput || hints.past == 0, kUnsupported,
            "every step reads the encoder's results, rather than a cache of them");
  }
  ++model_.lowerings;
}

std::shared_ptr<Variant> LoweredDecoder::for_one_sequence() { return finish(); }

std::shared_ptr<Variant> LoweredDecoder::for_rows(int64_t rows) {
  Builder b(graph_);
  BatchInputs batch{rows, {}, {{kPast, places_}, {kSource, source_places_}}};
  for (const Value* input : {tokens_, places_, source_places_}) {
    batch.by_row[input] =
        b.input(input->from<Input>()->port, input->dtype, {rows, input->dim(0), input->dim(1)});
  }
  graph_.outputs = {logits_};
  batch_sequences(graph_, batch);
  return finish();
}

std::shared_ptr<Variant> LoweredDecoder::finish() {
  if (model_.options().fuse) Rewriter::sweep(graph_, form_gemv);
  if (model_.options().self_check) graph_.verify();
  auto variant = std::make_shared<Variant>();
  variant->program =
      std::make_shared<const Program>(make_program(graph_.outputs, &model_.constants()));
  variant->guards = graph_.guards;
  variant->compiled.resize(variant->program->steps.size());
  return variant;
}

}  // namespace reprise
