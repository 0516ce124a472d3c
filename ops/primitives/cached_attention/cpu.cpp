#include "ops/primitives/map/cpu.h"

#include <cstring>

#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {
namespace {

constexpr int64_t kTokens = CachedAttention::kBlockTokens;

/// The entry `index` of the first axis, which stays an axis.
Strided entry(Strided x, int64_t index) {
  x.data += index * x.strides[0] * size_of(x.dtype);
  x.shape[0] = 1;
  return x;
}

/// Appends `fresh` [1, G, appended, D] to the `length` positions in `blocks`, and gives them all.
Tensor append_and_gather(const Strided& fresh, int64_t appended, std::byte* const* blocks,
                         int64_t offset, int64_t length) {
  const int64_t heads = fresh.shape[1];
  const int64_t bytes = fresh.columns() * size_of(fresh.dtype);
  const int64_t total = length + appended;
  Tensor all(fresh.dtype, {1, heads, total, fresh.columns()});
  for (int64_t head = 0; head < heads; ++head) {
    const auto place = [&](int64_t at) {
      return blocks[at / kTokens] + offset + (head * kTokens + at % kTokens) * bytes;
    };
    for (int64_t at = 0; at < appended; ++at)
      std::memcpy(place(length + at), fresh.data + (head * appended + at) * bytes, bytes);
    for (int64_t at = 0; at < total; at += kTokens) {
      std::memcpy(all.data() + (head * total + at) * bytes, place(at),
                  std::min(kTokens, total - at) * bytes);
    }
  }
  return all;
}

Tensor computed(const CpuCall& call, const Shape& shape, const Formula& formula,
                const Strided* core = nullptr) {
  Tensor tensor(formula.dtype(), evaluate(shape, call.symbols));
  run_formula(formula, call.inputs, core, Strided::of(tensor), call.symbols);
  return tensor;
}

Tensor heads_of(const CpuCall& call, const Shape& shape, const Formula& formula,
                const Formula& summands) {
  if (!formula.contains(Fn::kCore)) return computed(call, shape, formula);
  const Tensor terms = computed(call, shape, summands);
  const Strided sums = Strided::of(terms);
  for_each_row<float>(sums, [&](int64_t row, std::span<float> values) {
    std::fill_n(sums.as<float>() + row * sums.columns(), sums.columns(),
                static_cast<float>(sum_in_double(values)));
  });
  return computed(call, shape, formula, &sums);
}

}  // namespace

void cached_attention_cpu(const CpuCall& call) {
  const auto& cached = call.as<CachedAttention>();
  const Shape fresh_shape = cached.appended_shape();
  const Tensor queries = heads_of(call, cached.shape, cached.queries, cached.query_summands);
  const std::array fresh{heads_of(call, fresh_shape, cached.keys, cached.key_summands),
                         computed(call, fresh_shape, cached.values)};
  const int64_t appended = cached.appended.evaluate(call.symbols);

  const int64_t* place = call.inputs[CachedAttention::kSequenceTable].as<int64_t>();
  for (int64_t row = 0; row < queries.shape()[0]; ++row, place += 2) {
    const int64_t skipped =
        cached.window > 0 ? std::max<int64_t>(place[1] + 1 - cached.window, 0) / kTokens : 0;
    const auto [first, length] = std::pair(place[0] + skipped, place[1] - skipped * kTokens);
    const Strided out = entry(call.outputs[0], row);
    if (place[0] < 0) {
      std::memset(out.data, 0, out.count() * size_of(out.dtype));
      continue;
    }
    std::vector<Strided> inputs{entry(Strided::of(queries), row)};
    std::byte* const* blocks = call.inputs[CachedAttention::kBlockTable].as<std::byte*>() + first;
    std::array<Tensor, 2> dense;
    for (const int side : {0, 1}) {
      dense[side] = append_and_gather(entry(Strided::of(fresh[side]), row), appended, blocks,
                                      cached.offsets[side], length);
      inputs.push_back(Strided::of(dense[side]));
    }
    if (cached.has_bias) {
      Strided& bias = inputs.emplace_back(entry(call.inputs[CachedAttention::kBias], row));
      bias.data += skipped * kTokens * bias.strides[3] * size_of(bias.dtype);
      bias.shape[3] = length + appended;
    }
    if (cached.has_sinks) inputs.push_back(call.inputs[cached.sinks_slot()]);
    attention_cpu({cached.after(length), inputs, {out}, call.symbols});
  }
}

}  // namespace reprise
