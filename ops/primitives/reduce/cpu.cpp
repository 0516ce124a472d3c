#include "ops/primitives/map/cpu.h"

#include <utility>

#include "ops/primitives/map/lanes.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/reduce/device/moments.h"
#include "ops/primitives/rows.h"

namespace reprise {
namespace {

/// Whether a part of such a reduction is one number, so that many can be merged in a vector.
constexpr bool is_plain(Folding how) {
  return how != Folding::kMoments && how != Folding::kArgMin && how != Folding::kArgMax;
}

template <Folding kHow>
constexpr auto kMerge = []<class T>(T a, T b) {
  Fold<T, kHow> both{a, 0};
  both.merge({b, 0}, false);
  return both.value;
};

// Pairwise, so that the error of a sum grows with the logarithm of its length.
template <class T, Folding kHow>
Fold<T, kHow> fold(const T* row, int64_t begin, int64_t end, bool last_index) {
  constexpr int64_t kBlock = 64;
  Fold<T, kHow> result;
  if constexpr (is_plain(kHow)) {
    result = {fold_pairwise<T>(std::span(row + begin, row + end), std::identity(), kMerge<kHow>),
              begin};
  } else if (end - begin <= kBlock) {
    for (int64_t i = begin; i < end; ++i) result.merge({row[i], i}, last_index);
  } else {
    result = fold<T, kHow>(row, begin, (begin + end) / 2, last_index);
    result.merge(fold<T, kHow>(row, (begin + end) / 2, end, last_index), last_index);
  }
  return result;
}

template <class T, Folding kHow>
Fold<T, kHow> fold(const RowReader& read, int64_t begin, int64_t end, bool last_index) {
  if (const int64_t count = end - begin; count <= kStretch) {
    auto result = fold<T, kHow>(static_cast<const T*>(read(begin, count)), 0, count, last_index);
    result.index += begin;
    return result;
  }
  auto result = fold<T, kHow>(read, begin, (begin + end) / 2, last_index);
  result.merge(fold<T, kHow>(read, (begin + end) / 2, end, last_index), last_index);
  return result;
}

template <class T>
void store(const Strided& out, int64_t row, T value) {
  store_lanes(out.dtype, &value, out.dtype, out.data + row * size_of(out.dtype), 1);
}

template <Folding kHow>
void reduce_map(const CpuCall& call, const Map& map) {
  const Dims shape = evaluate(map.shape, call.symbols);
  visit_lane(map.formula.dtype(), [&]<class T>(T) {
    for_each_row(
        map.formula, call.inputs, shape, call.symbols, [&](int64_t row, const RowReader& read) {
          const auto whole = fold<T, kHow>(read, 0, shape.back(), call.as<Reduce>().last_index);
          store(call.outputs[0], row, whole.result(shape.back()));
        });
  });
}

constexpr int64_t kBandRows = 128;

/// Folds the columns [begin, end) of `rows` rows, the first at `start`, that interleave in memory.
template <class T, Folding kHow>
void fold_band(const Strided& x, int64_t start, int64_t begin, int64_t end, int64_t rows, T* out) {
  constexpr int64_t kBlock = 16;
  std::array<T, kBandRows> part;
  const auto merge_part = [&] { std::transform(out, out + rows, part.data(), out, kMerge<kHow>); };
  if (end - begin > kBlock) {
    fold_band<T, kHow>(x, start, begin, (begin + end) / 2, rows, out);
    fold_band<T, kHow>(x, start, (begin + end) / 2, end, rows, part.data());
    return merge_part();
  }
  for (int64_t column = begin; column < end; ++column) {
    const std::byte* from = x.data + (start + column * x.strides.back()) * size_of(x.dtype);
    load_lanes(x.dtype, from, 1, column == begin ? out : part.data(), rows);
    if (column > begin) merge_part();
  }
}

/// For an input that is contiguous along an axis that is kept, as channels are in a pooling.
template <class T, Folding kHow>
void reduce_across(const Strided& x, size_t axis, const Strided& out) {
  constexpr int64_t kGrainElements = 1 << 14;
  Strided others = x;
  const int64_t size = std::exchange(others.shape[axis], 1);
  const int64_t inner = dense_strides(x.shape)[axis] / x.columns();  // in the result
  const int64_t bands = ceil_div(size, kBandRows);
  const auto reduce_bands = [&](int64_t begin, int64_t end) {
    std::array<T, kBandRows> folded;
    for (int64_t band = begin; band < end; ++band) {
      const int64_t other = band / bands;
      const int64_t first = band % bands * kBandRows;
      const int64_t rows = std::min(kBandRows, size - first);
      fold_band<T, kHow>(x, others.offset_of(other, x.shape.size() - 1) + first, 0, x.columns(),
                         rows, folded.data());
      const int64_t place = (other / inner * size + first) * inner + other % inner;
      for (int64_t row = 0; row < rows; ++row)
        store(out, place + row * inner, Fold<T, kHow>{folded[row], 0}.result(x.columns()));
    }
  };
  parallel_for(others.rows() * bands, kGrainElements / (std::min(size, kBandRows) * x.columns()),
               reduce_bands);
}

template <Folding kHow>
void reduce_rows(const CpuCall& call) {
  if (const std::optional<Map>& map = call.as<Reduce>().source) return reduce_map<kHow>(call, *map);
  const Strided& x = call.inputs[0];
  const size_t contiguous = std::ranges::find(x.strides, 1) - x.strides.begin();
  visit_lane(x.dtype, [&]<class T>(T) {
    if constexpr (is_plain(kHow)) {
      if (contiguous + 1 < x.shape.size() && x.shape[contiguous] >= 8)
        return reduce_across<T, kHow>(x, contiguous, call.outputs[0]);
    }
    for_each_row<T>(x, [&](int64_t row, std::span<T> values) {
      const auto whole = fold<T, kHow>(values.data(), 0, x.columns(), call.as<Reduce>().last_index);
      store(call.outputs[0], row, whole.result(x.columns()));
    });
  });
}

template <class T>
void find_moments(const CpuCall& call) {
  for_each_row<T>(call.inputs[0], [&](int64_t row, std::span<T> values) {
    const int64_t count = std::ssize(values);
    const auto [mean, variance] =
        fold<T, Folding::kMoments>(values.data(), 0, count, false).result(count);
    store(call.outputs[0], row, mean);
    store(call.outputs[1], row, variance);
  });
}

}  // namespace

void reduce_cpu(const CpuCall& call) {
  switch (call.as<Reduce>().kind) {
    case Folding::kSum: return reduce_rows<Folding::kSum>(call);
    case Folding::kMean: return reduce_rows<Folding::kMean>(call);
    case Folding::kProduct: return reduce_rows<Folding::kProduct>(call);
    case Folding::kMin: return reduce_rows<Folding::kMin>(call);
    case Folding::kMax: return reduce_rows<Folding::kMax>(call);
    case Folding::kArgMin: return reduce_rows<Folding::kArgMin>(call);
    case Folding::kArgMax: return reduce_rows<Folding::kArgMax>(call);
    case Folding::kMoments:
      return call.inputs[0].dtype == DType::kFloat64 ? find_moments<double>(call)
                                                     : find_moments<float>(call);
  }
}

}  // namespace reprise
