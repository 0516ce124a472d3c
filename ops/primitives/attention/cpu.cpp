#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/primitives/gemm/cpu_gemm.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {
namespace {

constexpr int64_t kBlockRows = 64;

/// Where one sequence lies.
struct Sequence {
  int64_t batch, first_row, first_position, queries, keys;

  Sequence(const CpuCall& call, int64_t number)
      : batch(number),
        first_row(0),
        first_position(0),
        queries(call.inputs[0].shape[2]),
        keys(call.inputs[1].shape[2]) {
    if (!call.as<Attention>().has(Attention::kSpans, call.inputs.size())) return;
    const int32_t* span = call.inputs[Attention::kSpans].as<int32_t>() + 3 * number;
    batch = 0;
    first_row = span[0];
    first_position = span[1];
    queries = keys = span[2];
  }
};

/// Turns one query's scores into weights.
void weigh(const CpuCall& call, int64_t head, int64_t first_position, int64_t query,
           std::span<float> scores, std::span<float> bias) {
  const auto& attention = call.as<Attention>();
  if (attention.has(Attention::kBias, call.inputs.size())) {
    const Strided& b = call.inputs[Attention::kBias];
    const int64_t offset = b.offset_of(head, 2) + (first_position + query) * b.strides[2] +
                           first_position * b.strides[3];
    load_lanes(b.dtype, b.data + offset * size_of(b.dtype), b.strides[3], bias.data(),
               std::ssize(scores));
  }
  const int64_t last_key =
      attention.causal_offset ? query + attention.causal_offset->evaluate(call.symbols) : INT64_MAX;
  if (attention.softcap != 0) {
    const auto cap = static_cast<float>(attention.softcap / attention.scale);
    for (float& score : scores) score = cap * std::tanh(score / cap);
  }
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    scores[key] = key <= last_key ? scores[key] * static_cast<float>(attention.scale) + bias[key]
                                  : -std::numeric_limits<float>::infinity();
  }
  const auto best = attention.has_sinks ? std::ranges::max_element(scores) : scores.end();
  const float highest = best != scores.end() ? *best : 0;
  softmax_row(scores, false, attention.zero_rows != ZeroRows::kNone);
  if (best != scores.end() && *best > 0) {
    const Strided& sinks = call.inputs.back();
    const float sink = sinks.as<float>()[head % sinks.count()];
    const float share = 1 / (1 + *best * std::exp(sink - highest));
    for (float& weight : scores) weight *= share;
  }
  if (attention.zero_rows == ZeroRows::kAllNan && fn::is_nan(scores[0]))
    std::ranges::fill(scores, 0.0F);
}

}  // namespace

void attention_cpu(const CpuCall& call) {
  std::array<Tensor, 3> copies;
  const Strided q = as_dense(call.inputs[0], DType::kFloat32, copies[0]);
  const Strided k = as_dense(call.inputs[1], DType::kFloat32, copies[1]);
  const Strided v = as_dense(call.inputs[2], DType::kFloat32, copies[2]);
  const bool is_packed = call.as<Attention>().has(Attention::kSpans, call.inputs.size());
  const Dims& dense = call.inputs[is_packed ? Attention::kBias : 0].shape;
  const int64_t heads = q.shape[1];
  const int64_t most_keys = is_packed ? dense[3] : k.shape[2];
  const int64_t width = q.columns();
  const int64_t blocks = ceil_div(dense[2], kBlockRows);
  with_epilogue(call, Formula::of_core(DType::kFloat32), DType::kFloat32, [&](const Strided& out) {
    parallel_for(dense[0] * heads * blocks, 1, [&](int64_t begin, int64_t end) {
      std::vector<float> scores(kBlockRows * most_keys);
      std::vector<float> bias(most_keys);
      for (int64_t block = begin; block < end; ++block) {
        const int64_t head = block / blocks;  // counted across the batch
        const auto [batch, first_row, first_position, queries, keys] = Sequence(call, head / heads);
        const int64_t first = block % blocks * kBlockRows;
        const int64_t rows = std::min(kBlockRows, queries - first);
        if (rows <= 0) continue;
        const int64_t own_head = batch * heads + head % heads;
        const int64_t shared = (own_head / (heads / k.shape[1]) * k.shape[2] + first_row) * width;
        multiply<float>(
            {{q.as<float>() + (own_head * q.shape[2] + first_row + first) * width, width, 1},
             {k.as<float>() + shared, width, 1},
             scores.data(),
             keys,
             rows,
             keys,
             width});
        for (int64_t row = 0; row < rows; ++row)
          weigh(call, head, first_position, first + row,
                std::span(scores).subspan(row * keys, keys), bias);
        float* to = out.as<float>() +
                    ((batch * q.shape[2] + first_row + first) * heads + head % heads) * width;
        multiply<float>({{scores.data(), keys, 1},
                         {v.as<float>() + shared, 1, width},
                         to,
                         heads * width,
                         rows,
                         width,
                         keys});
      }
    });
  });
}

}  // namespace reprise
