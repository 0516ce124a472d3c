#include "engine/generation/in_place/step_graphs.h"

#include <algorithm>
#include <bit>

namespace reprise {

StepGraphs::StepGraphs(const Decoder& decoder, const std::vector<CacheLayout>& layouts,
                       const DecoderSizes& hints, DType logits_dtype)
    : model_(*decoder.model),
      lowered_(decoder, layouts, hints, logits_dtype),
      hints_(hints),
      largest_(hints),
      executor_(model_.device().make_executor()) {
  batches_[1].variant = lowered_.for_rows(1);
  largest_.source_capacity = -1;
  set_source_capacity(0);
}

int64_t StepGraphs::padded(size_t sequences) {
  return static_cast<int64_t>(std::bit_ceil(sequences));
}

// Every batch asks the same questions of the sizes, so the first one's guards speak for all.
bool StepGraphs::holds(int64_t past, int64_t source) const {
  DecoderSizes sizes = hints_;
  sizes.past = past;
  sizes.source = source;
  return batches_.at(1).variant->guards.hold(sizes.symbols());
}

// The plans are made for the largest lengths that the model allows.
void StepGraphs::set_source_capacity(int64_t capacity) {
  if (capacity == largest_.source_capacity) return;
  largest_.source = largest_.source_capacity = capacity;
  while (largest_.source > 0 && !holds(hints_.past, largest_.source)) --largest_.source;
  largest_.past = largest_.capacity - 1;
  while (largest_.past > 0 && !holds(largest_.past, largest_.source)) --largest_.past;
  gaps_.clear();
  for (auto& [rows, batch] : batches_) batch = {std::move(batch.variant)};
}

int64_t StepGraphs::reach(int64_t past, int64_t source) {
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

StepGraphs::Batch& StepGraphs::batch(int64_t rows) {
  Batch& batch = batches_[rows];
  if (!batch.variant) batch.variant = lowered_.for_rows(rows);
  if (!batch.step) {
    batch.plan = model_.ready_plan(*batch.variant, largest_.symbols(), true).plan;
    batch.step = executor_->build(batch.plan, batch.plan->nodes.size());
    ++model_.graph_builds;
  }
  return batch;
}

}  // namespace reprise
