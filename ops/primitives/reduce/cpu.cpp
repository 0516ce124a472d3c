#include "ops/primitives/map/cpu.h"

#include "ops/primitives/map/lanes.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/reduce/device/moments.h"
#include "ops/primitives/rows.h"

namespace reprise {
namespace {

// Pairwise, so that the error of a sum grows with the logarithm of its length.
template <class T, Folding kHow>
Fold<T, kHow> fold(const T* row, int64_t begin, int64_t end, bool last_index) {
  constexpr int64_t kBlock = 64;
  Fold<T, kHow> result;
  if (end - begin <= kBlock) {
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

template <Folding kHow>
void reduce_rows(const CpuCall& call) {
  if (const std::optional<Map>& map = call.as<Reduce>().source) return reduce_map<kHow>(call, *map);
  const Strided& x = call.inputs[0];
  visit_lane(x.dtype, [&]<class T>(T) {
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
