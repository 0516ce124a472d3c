#include "engine/generation/in_place/kv_cache.h"

#include <algorithm>

namespace reprise {

std::vector<KvLayout> kv_layouts(const Decoder& decoder) {
  constexpr Status kUnsupported = Status::kUnsupported;
  require(decoder.ports.takes_past(), kUnsupported, "the model takes no cache");
  const PassOptions options = decoder.model->pass_options();
  std::vector<KvLayout> layouts;
  for (const CachePorts& cache : decoder.ports.caches) {
    if (!cache.past) continue;
    require(!cache.is_from_encoder, kUnsupported, "the encoder makes the cache '{}'", cache.name);
    const Dims& shape = cache.empty_shape;
    require(shape.size() == 4 && shape[0] == 1 && cache.length_axis == 2, kUnsupported,
            "the cache '{}' is not [batch, heads, length, width]", cache.name);
    const bool may_round = options.float32_nodes.empty();
    layouts.push_back({cache.name, cache.is_cross,
                       may_round ? options.gemm_dtype(cache.dtype, {}) : cache.dtype, shape[1],
                       shape[3]});
  }
  return layouts;
}

KvCache::KvCache(Residency& residency, std::vector<KvLayout> layouts, const StepperLimits& limits,
                 int64_t logits_bytes)
    : residency_(residency),
      layouts_(std::move(layouts)),
      slots_(limits.max_sequences),
      capacity_(limits.capacity),
      logits_pitch_(round_up(logits_bytes, kPortAlignment)),
      logits_(residency.pool->allocate(slots_ * logits_pitch_)) {
  for (const KvLayout& layout : layouts_) {
    const int64_t bytes = element_count(Dims{slots_, layout.kv_heads, head_bytes(layout, 0)});
    caches_.push_back(bytes > 0 ? residency.pool->allocate(bytes) : nullptr);
  }
  ++residency.allocations;
}

int64_t KvCache::head_bytes(const KvLayout& layout, int64_t source_capacity) const {
  return (layout.is_cross ? source_capacity : capacity_) * layout.head_size * size_of(layout.dtype);
}

void KvCache::fit_source(int64_t length) {
  constexpr int64_t kGranule = 64;
  if (length <= source_capacity_) return;
  const int64_t capacity = round_up(std::max(length, source_capacity_ * 3 / 2), kGranule);
  const auto widened = [&](const std::byte* old, int64_t rows, int64_t from, int64_t to) {
    std::shared_ptr<std::byte> wider = residency_.pool->allocate(rows * to);
    for (int64_t row = 0; from > 0 && row < rows; ++row)
      residency_.device.copy(wider.get() + row * to, old + row * from, from);
    return wider;
  };
  // Nothing changes until all the memory has been found.
  std::vector<std::shared_ptr<std::byte>> caches = caches_;
  for (size_t index = 0; index < layouts_.size(); ++index) {
    const KvLayout& layout = layouts_[index];
    if (!layout.is_cross) continue;
    caches[index] = widened(caches_[index].get(), slots_ * layout.kv_heads,
                            head_bytes(layout, source_capacity_), head_bytes(layout, capacity));
  }
  constexpr int64_t kFlagBytes = sizeof(int64_t);
  source_masks_ =
      widened(source_masks_.get(), slots_, source_capacity_ * kFlagBytes, capacity * kFlagBytes);
  caches_ = std::move(caches);
  source_capacity_ = capacity;
  ++residency_.allocations;
}

std::vector<void*> KvCache::caches(int slot) const {
  std::vector<void*> starts;
  for (size_t index = 0; index < layouts_.size(); ++index) {
    const KvLayout& layout = layouts_[index];
    starts.push_back(caches_[index].get() +
                     slot * layout.kv_heads * head_bytes(layout, source_capacity_));
  }
  return starts;
}

std::byte* KvCache::source_mask(int slot) const {
  return source_masks_.get() + slot * source_capacity_ * sizeof(int64_t);
}

}  // namespace reprise
