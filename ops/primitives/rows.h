// For CPU kernels that work along the last axis.
#pragma once

#include <algorithm>
#include <limits>

#include "ops/primitives/cpu.h"
#include "ops/primitives/map/lanes.h"
#include "runtime/support/threads.h"

namespace reprise {

/// Calls `work(row, values)` in parallel, with a copy of each row in its lane type T.
template <class T, class Work>
void for_each_row(const Strided& x, const Work& work) {
  constexpr int64_t kGrainElements = 4096;
  parallel_for(x.rows(), kGrainElements / x.columns(), [&](int64_t begin, int64_t end) {
    std::vector<T> values(x.columns());
    for (int64_t row = begin; row < end; ++row) {
      load_lanes(x.dtype, x.data + x.offset_of(row, x.shape.size() - 1) * size_of(x.dtype),
                 x.strides.back(), values.data(), x.columns());
      work(row, std::span<T>(values));
    }
  });
}

/// Turns scores into probabilities, or their logarithms, in place.
template <class T>
void softmax_row(std::span<T> row, bool log, bool zero_if_masked = false) {
  T highest = row[0];
  for (const T x : row) highest = fn::max(highest, x);
  if (zero_if_masked && highest == -std::numeric_limits<T>::infinity()) {
    std::ranges::fill(row, T{0});
    return;
  }
  double sum = 0;
  for (T& x : row) {
    const T weight = fn::exp(x - highest);
    sum += weight;
    x = log ? x - highest : weight;
  }
  const auto total = static_cast<T>(log ? fn::log(sum) : sum);
  for (T& x : row) x = log ? x - total : x / total;
}

}  // namespace reprise
