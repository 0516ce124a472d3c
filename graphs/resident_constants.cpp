#include "graphs/resident_constants.h"

namespace reprise {

std::byte* ResidentConstants::find(const Constant& constant) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_id_.find(constant.id);
  return found == by_id_.end() ? nullptr : found->second.memory.get();
}

void ResidentConstants::add(const ConstantPtr& constant, std::shared_ptr<std::byte> memory,
                            int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (by_id_.emplace(constant->id, Resident{constant, std::move(memory), bytes}).second)
    counters_.weight_bytes += bytes;
}

void ResidentConstants::sweep() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_id_, [&](const auto& entry) {
    const bool has_ended = entry.second.constant.expired();
    if (has_ended) counters_.weight_bytes -= entry.second.bytes;
    return has_ended;
  });
}

}  // namespace reprise
