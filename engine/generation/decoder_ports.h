#pragma once

#include "engine/generation/decoder_config.h"
#include "loaders/onnx/model.h"

namespace reprise {

/// A tensor that a decoder hands from one step to the next.
struct CachePorts {
  /// The same for this tensor in each of an exporter's files, such as "0.decoder.key".
  std::string name;
  /// A file for the first step has no past, and one for later steps no present for a cross cache.
  std::optional<int> past, present;
  /// Made from the encoder's output by the first step, and only read by the later ones.
  bool is_cross = false;
  /// A cross cache that is one of the encoder's outputs instead.
  bool is_from_encoder = false;

  // These describe the past, and are unset where there is none.
  DType dtype = DType::kFloat32;
  /// For one sequence with no positions yet, such as [1, 8, 0, 64].
  Dims empty_shape;
  /// Neither need exist: a recurrent state has no length, and some files have no batch.
  std::optional<int> batch_axis, length_axis;
};

/// What each of a decoder's inputs and outputs is for, as indices into the model's.
struct DecoderPorts {
  int tokens = 0;                       // [batch, new]
  std::optional<int> mask;              // [batch, past + new], 1 where there is a token
  std::optional<int> positions;         // [batch, new]
  std::optional<int> cache_positions;   // [new]
  std::optional<int> token_types;       // [batch, new], all 0
  std::optional<int> use_cache_branch;  // [1], whether the past holds anything
  std::optional<int> encoder_states;    // [batch, source, width]
  std::optional<int> encoder_mask;      // [batch, source]
  int logits = 0;                       // [batch, new or 1, vocabulary], or [batch, vocabulary]
  std::vector<CachePorts> caches;

  int64_t vocabulary = 0;
  /// Whether the file fixes `new` at 1.
  bool takes_one_token = false;

  /// If not, every step must be given the whole sequence.
  bool takes_past() const;
  bool needs_encoder() const;
};

/// Files differ in the axes that they put in front of an input. It repeats along those, as text's
/// positions do for the three axes of M-RoPE.
template <class Sizes>
Sizes with_declared_rank(Sizes shape, const Port& port) {
  if (!port.dims) return shape;
  const size_t rank = port.dims->size();
  while (shape.size() < rank)
    shape.insert(shape.begin(), std::max<int64_t>((*port.dims)[rank - shape.size() - 1], 1));
  while (shape.size() > rank && shape.front() == 1) shape.erase(shape.begin());
  return shape;
}

/// "past_key_values.0.key" and "present.0.key" both give "0.key".
std::optional<std::string> cache_name(std::string_view port);

/// Goes by the names that exporters use. Inputs with other names are paired, in order, with the
/// outputs left over. Fails with kUnsupported on a file that is not a decoder.
DecoderPorts find_decoder_ports(const OnnxModel& file, const DecoderConfig& config);

}  // namespace reprise
