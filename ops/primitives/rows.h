// For CPU kernels that work along the last axis.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <limits>

#include "ops/primitives/cpu.h"
#include "ops/primitives/map/lanes.h"
#include "ops/primitives/map/vector_math.h"
#include "runtime/support/threads.h"

namespace reprise {

/// Calls `work(row, values)` in parallel, with a copy of each row in its lane type T.
template <class T, class Work>
void for_each_row(const Strided& x, const Work& work) {
  constexpr int64_t kGrainElements = 4096;
  const int64_t columns = x.columns();
  const int64_t stride = x.strides.back();
  // Rows that lie across memory share their cache lines, so several are read a stretch at a time.
  const int64_t band = stride > 1 ? 16 : 1;
  const int64_t stretch = stride > 1 ? 256 : columns;
  parallel_for(x.rows(), std::max(band, kGrainElements / columns), [&](int64_t begin, int64_t end) {
    std::vector<T> values(std::min(band, end - begin) * columns);
    for (int64_t first = begin; first < end; first += band) {
      const int64_t rows = std::min(band, end - first);
      for (int64_t column = 0; column < columns; column += stretch) {
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t offset = x.offset_of(first + row, x.shape.size() - 1) + column * stride;
          load_lanes(x.dtype, x.data + offset * size_of(x.dtype), stride,
                     &values[row * columns + column], std::min(stretch, columns - column));
        }
      }
      for (int64_t row = 0; row < rows; ++row)
        work(first + row, std::span<T>(&values[row * columns], columns));
    }
  });
}

/// Merges term(x) over a row that is not empty. It folds one half onto the other, so the loops
/// vectorise, and the error of a sum grows with the logarithm of its length.
template <class Result, class T, class Term, class Merge>
Result fold_pairwise(std::span<T> row, const Term& term, const Merge& merge) {
  std::array<Result, 256> parts;
  size_t count = (row.size() + 1) / 2;
  if (count > parts.size()) {
    return merge(fold_pairwise<Result>(row.first(count), term, merge),
                 fold_pairwise<Result>(row.subspan(count), term, merge));
  }
  parts[count - 1] = term(row[count - 1]);
  for (size_t i = 0; i < row.size() / 2; ++i) parts[i] = merge(term(row[i]), term(row[count + i]));
  while (count > 1) {
    const size_t pairs = count / 2;
    count -= pairs;
    for (size_t i = 0; i < pairs; ++i) parts[i] = merge(parts[i], parts[count + i]);
  }
  return parts[0];
}

template <class T, class Term = std::identity>
double sum_in_double(std::span<T> row, const Term& term = {}) {
  return fold_pairwise<double>(row, term, std::plus<double>());
}

/// Turns scores into probabilities, or their logarithms, in place.
template <class T>
void softmax_row(std::span<T> row, bool log, bool zero_if_masked = false) {
  const T highest = fold_pairwise<T>(row, std::identity(), [](T a, T b) { return fn::max(a, b); });
  if (zero_if_masked && highest == -std::numeric_limits<T>::infinity()) {
    std::ranges::fill(row, T{0});
    return;
  }
  for (T& x : row) x -= highest;
  if (log) {
    const auto total = static_cast<T>(fn::log(sum_in_double(row, [](T x) { return fn::exp(x); })));
    for (T& x : row) x -= total;
  } else {
    exponentiate(row);
    const auto total = static_cast<T>(sum_in_double(row));
    for (T& x : row) x /= total;
  }
}

}  // namespace reprise
