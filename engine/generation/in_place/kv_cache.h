#pragma once

#include "engine/generation/stepper.h"

namespace reprise {

/// One layer's keys or values, as they lie on the device: [slots, KV heads, capacity, head size].
struct KvLayout {
  std::string name;
  bool is_cross;
  DType dtype;
  int64_t kv_heads, head_size;  // under GQA, several query heads share each KV head
};

/// Fails with kUnsupported unless the decoder has caches, and each holds keys or values.
std::vector<KvLayout> kv_layouts(const Decoder& decoder);

/// What all slots keep on the device: their keys and values, their source's mask and their logits.
class KvCache {
 public:
  KvCache(Residency& residency, std::vector<KvLayout> layouts, const StepperLimits& limits,
          int64_t logits_bytes);

  /// Makes room for a source of this length in each slot, and keeps what the slots hold.
  void fit_source(int64_t length);
  int64_t source_capacity() const { return source_capacity_; }

  std::vector<void*> caches(int slot) const;
  std::byte* source_mask(int slot) const;
  std::byte* logits(int slot) const { return logits_.get() + slot * logits_pitch_; }

 private:
  int64_t head_bytes(const KvLayout& layout, int64_t source_capacity) const;

  Residency& residency_;
  std::vector<KvLayout> layouts_;
  int64_t slots_, capacity_, logits_pitch_, source_capacity_ = 0;
  std::vector<std::shared_ptr<std::byte>> caches_;
  std::shared_ptr<std::byte> source_masks_, logits_;
};

}  // namespace reprise
