// Attention to a cache without tensor cores, for any float type and any number of queries.
//
// A block takes one query of one head. Its warps take the keys in turn, kKeysAtOnce each, and lane
// l holds the elements l + 32 i of a key or a value.
#include "ops/device/team.h"
#include "ops/primitives/cached_attention/device/cache.cuh"

namespace reprise {

constexpr int kWarps = kThreads / 32;
constexpr int kKeysAtOnce = 4;
constexpr int kHeld = (kHeadSize + 31) / 32;

RP_INLINE Vector<float, kHeld> load_row(const Element* row, bool inside) {
  return lanes<kHeld>([&](int i) {
    const int column = threadIdx.x % 32 + 32 * i;
    return inside && column < kHeadSize ? convert<float>(row[column]) : 0.0F;
  });
}

extern "C" __global__ __launch_bounds__(kThreads) void attend_plainly(
    const __grid_constant__ Args args) {
  __shared__ Partial parts[kWarps][kHeld * 32];
  const Index query = blockIdx.x % args.queries;
  const int head = blockIdx.x / args.queries % kHeads;
  const Index sequence = blockIdx.x / args.queries / kHeads;
  const Place place(args, sequence);
  const int keys = place.is_padding() ? 0 : place.length + (kCausal ? query + 1 : args.appended);
  const int64_t start = place.start(args, head / kHeadsPerGroup);
  const auto* bias =
      args.bias + (sequence * args.bias_batch + head * args.bias_head + query * args.bias_query);
  Nvidia::wait_for_inputs();

  const auto q = load_row(args.q + Index(blockIdx.x) * kHeadSize, true);
  float highest = minus_infinity();
  float weight = 0;
  Vector<float, kHeld> out{};
  for (int first = threadIdx.x / 32 * kKeysAtOnce; first < keys; first += kWarps * kKeysAtOnce) {
    const auto rows = [&](const Element* cache) {
      return lanes<kKeysAtOnce>([&](int j) {
        return load_row(cache + start + int64_t(first + j) * kHeadSize, first + j < keys);
      });
    };
    const auto k = rows(args.k);
    const auto v = rows(args.v);
#pragma unroll
    for (int j = 0; j < kKeysAtOnce; ++j) {
      if (first + j >= keys) break;
      float score = 0;
#pragma unroll
      for (int i = 0; i < kHeld; ++i) score += q[i] * k[j][i];
      score = sum_in_team<Nvidia, 32>(score) * args.scale;
      if (kHasBias) score += convert<float>(bias[(first + j) * args.bias_key]);
      const float next = fmaxf(highest, score);
      const float shrink = rescaling(highest, next);
      const float share = rescaling(score, next);
      highest = next;
      weight = weight * shrink + share;
      out = lanes<kHeld>([&](int i) { return out[i] * shrink + v[j][i] * share; });
    }
  }
#pragma unroll
  for (int i = 0; i < kHeld; ++i)
    parts[threadIdx.x / 32][threadIdx.x % 32 + 32 * i] = {highest, weight, out[i]};
  __syncthreads();
  Element* to = args.out + ((sequence * args.queries + query) * kHeads + head) * kHeadSize;
  for (int column = threadIdx.x; column < kHeadSize; column += kThreads) {
    const Partial all = merged<kWarps>(kWarps, [&](int warp) { return parts[warp][column]; });
    to[column] = convert<Element>(place.is_padding() ? 0 : all.result());
  }
}

}  // namespace reprise
