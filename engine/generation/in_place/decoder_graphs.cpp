#include "engine/generation/in_place/decoder_graphs.h"

#include <algorithm>
#include <bit>

namespace reprise {
namespace {

constexpr int64_t kMostGraphs = 32;

}  // namespace

PrefillGraphs::PrefillGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts,
                             DType logits_dtype)
    : decoder(decoder),
      layouts_(layouts),
      logits_dtype_(logits_dtype),
      executables_(*decoder.model, kMostGraphs) {}

std::shared_ptr<Variant> PrefillGraphs::variant_for(const DecoderSizes& sizes) {
  for (const std::shared_ptr<Variant>& variant : variants_) {
    if (variant->guards.hold(sizes.symbols())) return variant;
  }
  return variants_.emplace_back(DecoderCompiler(decoder, layouts_, sizes, logits_dtype_).prefill());
}

Executable& PrefillGraphs::ready_for(const DecoderSizes& sizes) {
  const Dims symbols = sizes.symbols();
  Executable* executable = executables_.find(symbols);
  if (executable == nullptr) executable = &executables_.add(symbols, variant_for(sizes), symbols);
  executables_.build(*executable, false);
  return *executable;
}

DecodeGraphs::DecodeGraphs(const Decoder& decoder, const std::vector<KvLayout>& layouts,
                           const DecoderSizes& hints, DType logits_dtype)
    : compiler_(decoder, layouts, hints, logits_dtype),
      hints_(hints),
      largest_(hints),
      variants_{{1, compiler_.decode(1)}},
      executables_(*decoder.model, kMostGraphs) {
  largest_.source_capacity = -1;
  set_source_capacity(0);
}

int64_t DecodeGraphs::padded(size_t sequences) {
  return static_cast<int64_t>(std::bit_ceil(sequences));
}

// Every batch asks the same questions of the sizes, so the first one's guards speak for all.
bool DecodeGraphs::holds(int64_t past, int64_t source) const {
  DecoderSizes sizes = hints_;
  sizes.past = past;
  sizes.source = source;
  return variants_.at(1)->guards.hold(sizes.symbols());
}

// The plans are made for the largest lengths that the model allows.
void DecodeGraphs::set_source_capacity(int64_t capacity) {
  if (capacity == largest_.source_capacity) return;
  largest_.source = largest_.source_capacity = capacity;
  while (largest_.source > 0 && !holds(hints_.past, largest_.source)) --largest_.source;
  largest_.past = largest_.capacity - 1;
  while (largest_.past > 0 && !holds(largest_.past, largest_.source)) --largest_.past;
  gaps_.clear();
  executables_.evict_unpinned();
}

int64_t DecodeGraphs::reach(int64_t past, int64_t source) {
  if (past > largest_.past || source > largest_.source) return 0;
  Dims& gaps = gaps_[source];
  if (gaps.empty()) {
    for (int64_t length = 0; length <= largest_.past; ++length) {
      if (length == 0 || !holds(length, source)) gaps.push_back(length);
    }
    gaps.push_back(largest_.past + 1);
  }
  return *std::ranges::lower_bound(gaps, past) - past;
}

Executable& DecodeGraphs::ready_for(int64_t rows) {
  if (!variants_.contains(rows)) variants_.emplace(rows, compiler_.decode(rows));
  Executable* executable = executables_.find({rows});
  if (executable == nullptr)
    executable = &executables_.add({rows}, variants_[rows], largest_.symbols());
  if (!executable->plan) executable->build_best();
  return *executable;
}

}  // namespace reprise
