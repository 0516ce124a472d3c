#include "ops/primitives/quantise/cpu.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/primitives/primitives.h"
#include "ops/primitives/quantise/device/range.h"
#include "ops/primitives/vectorised.h"
#include "runtime/support/threads.h"

namespace reprise {
namespace {

constexpr int64_t kPieceElements = 1 << 14;

std::span<float> elements_of(const Strided& dense) {
  return {dense.as<float>(), static_cast<size_t>(dense.count())};
}

RP_VECTORISED()
ValueRange range_of(std::span<const float> x) {
  constexpr size_t kLanes = 16;  // which the compiler can keep in vectors
  std::array<float, kLanes> low{};
  std::array<float, kLanes> high{};
  for (; x.size() >= kLanes; x = x.subspan(kLanes)) {
    for (size_t i = 0; i < kLanes; ++i) {
      low[i] = fn::min(low[i], x[i]);
      high[i] = fn::max(high[i], x[i]);
    }
  }
  ValueRange range;
  for (size_t i = 0; i < kLanes; ++i) range = range.with({low[i], high[i]});
  for (const float value : x) range = range.with({value, value});
  return range;
}

template <class Code>
RP_VECTORISED()
void encode(RangeQuantiser<Code> quantiser, std::span<const float> x, Code* __restrict out) {
  for (size_t i = 0; i < x.size(); ++i) out[i] = saturated<Code>(quantiser.steps(x[i]));
}

template <class Code>
void quantise_rows(const Strided& x, const CpuCall& call) {
  const std::span<const Strided> outputs = call.outputs;
  const int64_t columns = x.columns();
  const int64_t across = ceil_div(columns, kPieceElements);
  const auto for_each_piece = [&](const auto& visit) {
    parallel_for(x.rows() * across, kPieceElements / columns, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        const int64_t column = piece % across * kPieceElements;
        visit(piece, std::span<const float>(x.as<float>() + piece / across * columns + column,
                                            std::min(kPieceElements, columns - column)));
      }
    });
  };
  std::vector<ValueRange> ranges(x.rows() * across);
  if (call.inputs.size() > 1) {
    ranges[0] = range_of(elements_of(call.inputs[1]));
  } else {
    for_each_piece(
        [&](int64_t piece, std::span<const float> values) { ranges[piece] = range_of(values); });
  }
  std::vector<RangeQuantiser<Code>> quantisers;
  for (int64_t row = 0; row < x.rows(); ++row) {
    const auto first = ranges.begin() + row * across;
    quantisers.emplace_back(
        std::accumulate(first, first + across, ValueRange(), std::mem_fn(&ValueRange::with)));
    outputs[1].as<float>()[row] = quantisers[row].scale;
    if (outputs.size() > 2) outputs[2].as<uint8_t>()[row] = quantisers[row].zero;
  }
  for_each_piece([&](int64_t piece, std::span<const float> values) {
    encode(quantisers[piece / across], values,
           outputs[0].as<Code>() + (values.data() - x.as<float>()));
  });
}

}  // namespace

void store_range(const Strided& x, const Strided& range) {
  Tensor copy;
  const std::span<const float> values = elements_of(as_dense(x, DType::kFloat32, copy));
  const int64_t count = x.count();
  const int64_t share = std::max(kPieceElements, ceil_div(count, Quantise::kRangeSlots));
  std::ranges::fill(elements_of(range), 0);
  parallel_for(ceil_div(count, share), 1, [&](int64_t begin, int64_t end) {
    range.as<ValueRange>()[begin] =
        range_of(values.first(std::min(end * share, count)).subspan(begin * share));
  });
}

void quantise_cpu(const CpuCall& call) {
  Tensor copy;
  const Strided x = as_dense(call.inputs[0], DType::kFloat32, copy);
  if (call.as<Quantise>().codes == DType::kUInt8) return quantise_rows<uint8_t>(x, call);
  quantise_rows<Float8E4M3FN>(x, call);
}

}  // namespace reprise
