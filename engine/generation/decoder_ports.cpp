#include "engine/generation/decoder_ports.h"

#include <algorithm>

#include "runtime/support/error.h"

namespace reprise {
namespace {

constexpr Status kUnsupported = Status::kUnsupported;
using Names = std::initializer_list<std::string_view>;

/// One side of the model, from which ports are taken as their roles become known.
class Unassigned {
 public:
  explicit Unassigned(const std::vector<Port>& ports) : ports_(ports) {
    for (int index = 0; index < std::ssize(ports); ++index) left_.push_back(index);
  }

  template <class Test>
  std::optional<int> take_first(const Test& suits) {
    const auto found = std::ranges::find_if(left_, [&](int index) { return suits(ports_[index]); });
    if (found == left_.end()) return std::nullopt;
    const int index = *found;
    left_.erase(found);
    return index;
  }

  std::optional<int> take(Names names) {
    return take_first([&](const Port& port) { return std::ranges::count(names, port.name) > 0; });
  }

  const std::vector<int>& left() const { return left_; }

 private:
  const std::vector<Port>& ports_;
  std::vector<int> left_;
};

bool contains(std::string_view whole, std::string_view part) {
  return whole.find(part) != std::string_view::npos;
}

bool is_cross(std::string_view name) {
  return contains(name, "encoder") || contains(name, "cross");
}

void find_axes(const Port& past, const Dims& dims, CachePorts& cache) {
  std::vector<int> open;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] < 0) open.push_back(axis);
  }
  const auto take = [&](const auto& suits) -> std::optional<int> {
    const auto found = std::ranges::find_if(open, suits);
    if (found == open.end()) return std::nullopt;
    const int axis = *found;
    open.erase(found);
    return axis;
  };
  const auto named = [&](Names words) {
    return take([&](int axis) {
      return std::ranges::any_of(
          words, [&](std::string_view word) { return contains(past.dim_names[axis], word); });
    });
  };
  cache.batch_axis = named({"batch"});
  cache.length_axis = named({"past", "seq", "len"});
  if (!cache.batch_axis) cache.batch_axis = take([](int axis) { return axis == 0; });
  if (!cache.length_axis)
    cache.length_axis =
        take([&](int axis) { return open.size() == 1 || axis + 2 == std::ssize(dims); });
}

void describe_past(const Port& past, const DecoderConfig& config, CachePorts& cache) {
  if (!past.dtype || !past.dims)
    fail(kUnsupported, "the file gives no type or no rank for the cache '{}'", past.name);
  const Dims& dims = *past.dims;
  cache.dtype = *past.dtype;
  find_axes(past, dims, cache);
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    std::optional<int64_t> size = axis + 1 == std::ssize(dims) ? config.head_size : config.kv_heads;
    if (dims[axis] >= 0) {
      size = dims[axis];
    } else if (axis == cache.length_axis) {
      size = 0;
    } else if (axis == cache.batch_axis) {
      // Some files fold the heads into the batch, and name the axis "batch_size x num_heads".
      if (!contains(past.dim_names[axis], "head")) size = 1;
    }
    if (!size)
      fail(kUnsupported, "neither the file nor a config.json beside it gives dimension {} of '{}'",
           axis, past.name);
    cache.empty_shape.push_back(*size);
  }
}

std::vector<CachePorts> find_caches(const OnnxModel& file, const DecoderConfig& config,
                                    const Unassigned& inputs, Unassigned& outputs) {
  std::vector<CachePorts> caches;
  for (const int past : inputs.left()) {
    const std::string& name = file.inputs[past].name;
    CachePorts& cache = caches.emplace_back(cache_name(name).value_or(name), past);
    cache.is_cross = cache_name(name) && is_cross(name);
    cache.present =
        outputs.take_first([&](const Port& port) { return cache_name(port.name) == cache.name; });
  }
  for (CachePorts& cache : caches) {
    const Port& past = file.inputs[cache.past.value_or(0)];
    if (!cache.present && !cache.is_cross) {
      cache.present = outputs.take_first([&](const Port& port) {
        return port.dtype == past.dtype &&
               (!port.dims || !past.dims || port.dims->size() == past.dims->size());
      });
      require(cache.present.has_value(), kUnsupported,
              "the input '{}' is not one that decoders are known to have, and no output feeds it",
              past.name);
    }
    describe_past(past, config, cache);
  }
  for (const int present : outputs.left()) {
    if (const std::optional<std::string> name = cache_name(file.outputs[present].name))
      caches.push_back({*name, std::nullopt, present, is_cross(*name)});
  }
  return caches;
}

int64_t last_dim(const Port& port) {
  return port.dims && !port.dims->empty() ? port.dims->back() : -1;
}

}  // namespace

std::optional<std::string> cache_name(std::string_view port) {
  for (const std::string_view prefix :
       {"past_key_values", "present_key_values", "past", "present"}) {
    if (port.starts_with(prefix))
      return std::string(port.substr(std::min(prefix.size() + 1, port.size())));
  }
  return std::nullopt;
}

bool DecoderPorts::takes_past() const {
  return std::ranges::any_of(caches,
                             [](const CachePorts& cache) { return cache.past.has_value(); });
}

bool DecoderPorts::needs_encoder() const {
  return encoder_states || encoder_mask || std::ranges::any_of(caches, &CachePorts::is_cross);
}

DecoderPorts find_decoder_ports(const OnnxModel& file, const DecoderConfig& config) {
  Unassigned inputs(file.inputs);
  Unassigned outputs(file.outputs);
  const std::optional<int> tokens = inputs.take({"input_ids", "decoder_input_ids", "tokens"});
  if (!tokens) fail(kUnsupported, "the model is not a decoder: it has no input 'input_ids'");
  const std::optional<int> logits = outputs.take({"logits", "lm_logits"});
  if (!logits) fail(kUnsupported, "the model is not a decoder: it has no output 'logits'");

  DecoderPorts ports{
      .tokens = *tokens,
      .mask = inputs.take({"attention_mask", "decoder_attention_mask"}),
      .positions = inputs.take({"position_ids"}),
      .cache_positions = inputs.take({"cache_position"}),
      .token_types = inputs.take({"token_type_ids"}),
      .use_cache_branch = inputs.take({"use_cache_branch"}),
      .encoder_states = inputs.take({"encoder_hidden_states"}),
      .encoder_mask = inputs.take({"encoder_attention_mask"}),
      .logits = *logits,
      .vocabulary = last_dim(file.outputs[*logits]),
      .takes_one_token = last_dim(file.inputs[*tokens]) == 1,
  };
  ports.caches = find_caches(file, config, inputs, outputs);
  if (ports.vocabulary < 0) ports.vocabulary = config.vocabulary.value_or(0);
  require(ports.vocabulary > 0, kUnsupported,
          "neither the file nor a config.json beside it gives the size of the vocabulary");
  return ports;
}

}  // namespace reprise
