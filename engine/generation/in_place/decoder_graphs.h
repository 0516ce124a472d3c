// A decoder's executables. Both classes refer to the decoder and the layouts that they are given.
#pragma once

#include "engine/executable.h"
#include "engine/generation/in_place/decoder_compiler.h"

namespace reprise {

/// For any number of tokens of one sequence. Each of the latest sizes has a graph.
class PrefillGraphs {
 public:
  PrefillGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts, DType logits_dtype);

  /// Compiles the decoder again if no variant's guards hold.
  std::shared_ptr<Variant> variant_for(const DecoderSizes& sizes);
  Executable& ready_for(const DecoderSizes& sizes);

  const Decoder& decoder;

 private:
  const std::vector<KvLayout>& layouts_;
  DType logits_dtype_;
  std::vector<std::shared_ptr<Variant>> variants_;
  ExecutableCache executables_;
};

/// For one token of each of several sequences, whatever their lengths. A batch is padded to a power
/// of two, and each such size has one graph.
class DecodeGraphs {
 public:
  /// Fails with kUnsupported if the decoder cannot be batched.
  DecodeGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts,
               const DecoderSizes& hints, DType logits_dtype);

  static int64_t padded(size_t sequences);

  /// Drops the graphs if the cross-attention caches have moved.
  void set_source_capacity(int64_t capacity);
  /// Whether the model treats these lengths as it does those that it was lowered with.
  bool holds(int64_t past, int64_t source) const;
  /// How many steps in a row the graphs can take from these lengths. A file may treat some lengths
  /// apart, and the graphs know only one of its ways.
  int64_t reach(int64_t past, int64_t source);
  /// Some length must be in reach.
  Executable& ready_for(int64_t rows);

 private:
  DecoderCompiler compiler_;
  DecoderSizes hints_, largest_;
  std::map<int64_t, std::shared_ptr<Variant>> variants_;  // by their rows
  ExecutableCache executables_;
  /// For a source's length, the pasts that are out of reach.
  std::map<int64_t, Dims> gaps_;
};

}  // namespace reprise
