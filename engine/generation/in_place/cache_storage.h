#pragma once

#include "engine/generation/stepper.h"

namespace reprise {

/// One of a decoder's caches, as it lies on the device: [slots, groups, capacity, width].
struct CacheLayout {
  std::string name;
  bool is_cross;
  DType dtype;
  int64_t groups, width;
};

/// Fails with kUnsupported unless the decoder has caches, and each holds keys or values.
std::vector<CacheLayout> cache_layouts(const Decoder& decoder);

/// What all slots keep on the device: their caches, their source's mask and their logits.
class CacheStorage {
 public:
  CacheStorage(Device& device, std::vector<CacheLayout> layouts, const StepperLimits& limits,
               int64_t logits_bytes);

  /// Makes room for a source of this length in each slot, and keeps what the slots hold.
  void fit_source(int64_t length);
  int64_t source_capacity() const { return source_capacity_; }

  std::vector<void*> caches(int slot) const;
  std::byte* source_mask(int slot) const;
  std::byte* logits(int slot) const { return logits_.get() + slot * logits_pitch_; }

 private:
  int64_t group_bytes(const CacheLayout& layout, int64_t source_capacity) const;

  Device& device_;
  std::vector<CacheLayout> layouts_;
  int64_t slots_, capacity_, logits_pitch_, source_capacity_ = 0;
  std::vector<std::shared_ptr<std::byte>> caches_;
  std::shared_ptr<std::byte> source_masks_, logits_;
};

}  // namespace reprise
