#include <cstring>

#include "ops/primitives/map/cpu.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {
namespace {

/// Calls `work(row, update)` in the order of the updates. Both count across the batch.
template <class Work>
void for_each_update(const CpuCall& call, const Work& work) {
  const Strided& targets = call.inputs[1];
  const int64_t rows = call.outputs[0].shape[1];
  for (int64_t update = 0; update < targets.count(); ++update) {
    const int64_t target = targets.as<int64_t>()[targets.offset_of(update, 2)];
    if (target >= 0 && target < rows) work(update / targets.columns() * rows + target, update);
  }
}

template <class T>
T merged(Fn merge, T a, T b) {
  if (merge == Fn::kAdd) return fn::add(a, b);
  if (merge == Fn::kMul) return fn::mul(a, b);
  return merge == Fn::kMin ? fn::min(a, b) : fn::max(a, b);
}

}  // namespace

void scatter_cpu(const CpuCall& call) {
  const Strided& out = call.outputs[0];
  const int64_t width = out.columns();
  const int64_t row_bytes = width * size_of(out.dtype);
  run_formula(Formula::of_input(out.dtype), call.inputs, nullptr, out, {});
  Tensor keep;
  const Strided updates = as_dense(call.inputs[2], out.dtype, keep);
  const std::optional<Fn> merge = call.as<Scatter>().merge;
  if (!merge) {
    return for_each_update(call, [&](int64_t row, int64_t update) {
      std::memcpy(out.data + row * row_bytes, updates.data + update * row_bytes, row_bytes);
    });
  }
  visit_lane(out.dtype, [&]<class T>(T) {
    std::vector<T> totals(out.count());
    std::vector<T> values(updates.count());
    load_lanes(out.dtype, out.data, 1, totals.data(), out.count());
    load_lanes(out.dtype, updates.data, 1, values.data(), updates.count());
    for_each_update(call, [&](int64_t row, int64_t update) {
      for (int64_t column = 0; column < width; ++column) {
        T& total = totals[row * width + column];
        total = merged(*merge, total, values[update * width + column]);
      }
    });
    store_lanes(out.dtype, totals.data(), out.dtype, out.data, out.count());
  });
}

}  // namespace reprise
