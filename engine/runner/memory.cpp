// What a runner gives up when memory runs out.
#include <algorithm>
#include <functional>

#include "engine/runner/runner.h"

namespace reprise {

void Runner::make_room(std::optional<std::span<const OutputView>> outputs) {
  executables_.release_memory();

  // The caller may have passed back memory that an earlier request lent it.
  const auto is_passed_back = [&](const Staging& staging) {
    const auto lies_inside = [&](const void* data) {
      const auto offset =
          reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(staging.data.get());
      return staging.data && offset <= static_cast<uintptr_t>(staging.bytes);
    };
    return !outputs || std::ranges::any_of(request_.inputs, lies_inside, &InputView::data) ||
           std::ranges::any_of(*outputs, lies_inside, &OutputView::data);
  };
  std::erase_if(outgrown_, std::not_fn(is_passed_back));
  for (std::vector<Staging>* side : {&input_staging_, &carried_, &output_staging_}) {
    for (Staging& staging : *side) {
      if (side != &output_staging_ || !is_passed_back(staging)) release(staging);
    }
  }
  model_->evict_variants(1);  // the one that is left keeps the weights on the device
}

void Runner::release(Staging& staging) {
  if (!model_->device().is_cpu())
    model_->residency().arena_bytes -= std::max<int64_t>(staging.bytes, 0);
  staging = {};
}

}  // namespace reprise
