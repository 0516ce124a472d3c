#include <algorithm>

#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"
#include "ops/primitives/sort/device/key.h"

namespace reprise {

void sort_cpu(const CpuCall& call) {
  const bool descending = call.as<Sort>().descending;
  const Strided& x = call.inputs[0];
  const int64_t count = call.outputs[0].columns();
  visit_lane(x.dtype, [&]<class T>(T) {
    using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    for_each_row<T>(x, [&](int64_t row, std::span<T> values) {
      std::vector<SortItem<uint64_t>> items;
      items.reserve(values.size());
      for (const T value : values)
        items.push_back({sort_key<Key>(value, descending), items.size()});
      std::nth_element(items.begin(), items.begin() + count - 1, items.end());
      std::sort(items.begin(), items.begin() + count);
      for (int64_t place = 0; place < count; ++place)
        call.outputs[0].as<uint64_t>()[row * count + place] = items[place].position;
    });
  });
}

}  // namespace reprise
