#include "ops/primitives/cpu.h"

#include <cstring>

#include "ops/primitives/primitives.h"

namespace reprise {

void state_cpu(const CpuCall& call) {
  const auto& access = call.as<StateAccess>();
  const Strided& sequences = call.inputs[CachedAttention::kSequenceTable];
  std::byte* const* addresses = call.inputs[CachedAttention::kBlockTable].as<std::byte*>();
  std::byte* dense = (access.stores ? call.inputs[StateAccess::kState] : call.outputs[0]).data;
  for (int64_t row = 0; row < sequences.shape[0]; ++row, dense += access.bytes()) {
    const int64_t first = sequences.as<int64_t>()[2 * row];
    if (first >= 0) {
      std::byte* kept = addresses[first - 1] + access.offset;
      std::memcpy(access.stores ? kept : dense, access.stores ? dense : kept, access.bytes());
    } else if (!access.stores) {
      std::memset(dense, 0, access.bytes());
    }
  }
}

}  // namespace reprise
