#include "ops/primitives/map/cpu.h"

#include <cstring>

#include "ops/primitives/primitives.h"

namespace reprise {
namespace {

/// The entry `index` of the first axis, which stays an axis.
Strided entry(Strided x, int64_t index) {
  x.data += index * x.strides[0] * size_of(x.dtype);
  x.shape[0] = 1;
  return x;
}

void append(const Strided& fresh, const Strided& cache, int64_t length) {
  const int64_t bytes = size_of(cache.dtype);
  for (int64_t head = 0; head < cache.shape[1]; ++head) {
    std::memcpy(cache.data + (head * cache.strides[1] + length * cache.columns()) * bytes,
                fresh.data + head * fresh.strides[1] * bytes, fresh.strides[1] * bytes);
  }
}

}  // namespace

void cached_attention_cpu(const CpuCall& call) {
  const auto& cached = call.as<CachedAttention>();
  const Strided& all_keys = call.inputs[CachedAttention::kKeys];
  const auto computed = [&](const Formula& formula, const Shape& shape) {
    Tensor tensor(all_keys.dtype, evaluate(shape, call.symbols));
    run_formula(formula, call.inputs, nullptr, Strided::of(tensor), call.symbols);
    return tensor;
  };
  const Shape fresh_shape = cached.appended_shape(to_shape(all_keys.shape));
  const Tensor queries = computed(cached.queries, cached.shape);
  const std::array fresh{computed(cached.keys, fresh_shape), computed(cached.values, fresh_shape)};
  const int64_t appended = cached.appended.evaluate(call.symbols);

  const int64_t* place = call.inputs[CachedAttention::kSequenceTable].as<int64_t>();
  for (int64_t row = 0; row < queries.shape()[0]; ++row, place += 2) {
    const auto [slot, length] = std::pair(place[0], place[1]);
    const Strided out = entry(call.outputs[0], row);
    if (slot < 0) {
      std::memset(out.data, 0, out.count() * size_of(out.dtype));
      continue;
    }
    std::vector<Strided> inputs{entry(Strided::of(queries), row)};
    for (const int side : {CachedAttention::kKeys, CachedAttention::kValues}) {
      Strided& cache = inputs.emplace_back(entry(call.inputs[side], slot));
      if (appended > 0) append(entry(Strided::of(fresh[side]), row), cache, length);
      cache.shape[2] = length + appended;
    }
    if (cached.has_bias) {
      inputs.push_back(entry(call.inputs[CachedAttention::kBias], row));
      inputs.back().shape[3] = length + appended;
    }
    attention_cpu({cached.after(length), inputs, {out}, call.symbols});
  }
}

}  // namespace reprise
