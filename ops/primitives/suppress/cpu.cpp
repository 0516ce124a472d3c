#include "ops/primitives/cpu.h"

#include <algorithm>

#include "ops/primitives/primitives.h"
#include "ops/primitives/suppress/device/box.h"
#include "runtime/support/threads.h"

namespace reprise {

void suppress_cpu(const CpuCall& call) {
  const Strided& order = call.inputs[1];
  const float threshold = *call.inputs[3].as<float>();
  const int64_t most = *call.inputs[4].as<int64_t>();
  const int64_t count = order.columns();
  parallel_for(order.rows(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Box* boxes = call.inputs[0].as<Box>() + row / order.shape[1] * count;
      std::vector<Box> kept;
      for (int64_t place = row * count; place < (row + 1) * count; ++place) {
        const Box& box = boxes[order.as<int64_t>()[place]];
        const auto overlaps = [&](const Box& other) { return box.overlaps(other, threshold); };
        const bool keeps = call.inputs[2].as<bool>()[place] && std::ssize(kept) < most &&
                           std::ranges::none_of(kept, overlaps);
        if (keeps) kept.push_back(box);
        call.outputs[0].as<bool>()[place] = keeps;
      }
    }
  });
}

}  // namespace reprise
