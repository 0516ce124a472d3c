#include <algorithm>
#include <limits>

#include "ops/primitives/gemm/cpu_gemm.h"
#include "ops/primitives/primitives.h"
#include "ops/primitives/rows.h"

namespace reprise {
namespace {

constexpr int64_t kBlockRows = 64;

/// Turns one query's scores into weights.
void weigh(const CpuCall& call, int64_t head, int64_t query, std::span<float> scores,
           std::span<float> bias) {
  const auto& attention = call.as<Attention>();
  if (call.inputs.size() > 3) {
    const Strided& b = call.inputs[3];
    const int64_t offset = b.offset_of(head, 2) + query * b.strides[2];
    load_lanes(b.dtype, b.data + offset * size_of(b.dtype), b.strides[3], bias.data(), b.columns());
  }
  const int64_t last_key =
      attention.causal_offset ? query + attention.causal_offset->evaluate(call.symbols) : INT64_MAX;
  for (int64_t key = 0; key < std::ssize(scores); ++key) {
    scores[key] = key <= last_key ? scores[key] * static_cast<float>(attention.scale) + bias[key]
                                  : -std::numeric_limits<float>::infinity();
  }
  softmax_row(scores, false, attention.zero_rows != ZeroRows::kNone);
  if (attention.zero_rows == ZeroRows::kAllNan && fn::is_nan(scores[0]))
    std::ranges::fill(scores, 0.0F);
}

}  // namespace

void attention_cpu(const CpuCall& call) {
  std::array<Tensor, 3> copies;
  const Strided q = as_dense(call.inputs[0], DType::kFloat32, copies[0]);
  const Strided k = as_dense(call.inputs[1], DType::kFloat32, copies[1]);
  const Strided v = as_dense(call.inputs[2], DType::kFloat32, copies[2]);
  const int64_t heads = q.shape[1];
  const int64_t queries = q.shape[2];
  const int64_t keys = k.shape[2];
  const int64_t width = q.columns();
  const int64_t blocks = ceil_div(queries, kBlockRows);
  with_epilogue(call, Formula::of_core(DType::kFloat32), DType::kFloat32, [&](const Strided& out) {
    parallel_for(q.shape[0] * heads * blocks, 1, [&](int64_t begin, int64_t end) {
      std::vector<float> scores(kBlockRows * keys);
      std::vector<float> bias(keys);
      for (int64_t block = begin; block < end; ++block) {
        const int64_t head = block / blocks;  // counted across the batch
        const int64_t first = block % blocks * kBlockRows;
        const int64_t rows = std::min(kBlockRows, queries - first);
        const int64_t shared = head / (heads / k.shape[1]) * keys * width;
        multiply<float>({{q.as<float>() + (head * queries + first) * width, width, 1},
                         {k.as<float>() + shared, width, 1},
                         scores.data(),
                         keys,
                         rows,
                         keys,
                         width});
        for (int64_t row = 0; row < rows; ++row)
          weigh(call, head, first + row, std::span(scores).subspan(row * keys, keys), bias);
        float* to =
            out.as<float>() + ((head / heads * queries + first) * heads + head % heads) * width;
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
