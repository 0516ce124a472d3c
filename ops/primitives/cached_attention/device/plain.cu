// Attention to a KV cache without tensor cores, for any float type and any number of queries.
//
// A block takes one query of one head. Its warps take the keys in turn, kKeysAtOnce each, and lane
// l holds the elements l + 32 i of a key or a value.
#include "ops/device/team.h"
#include "ops/primitives/cached_attention/device/kv_cache.cuh"

namespace reprise {

template <class Config>
struct PlainAttention {
  using Args = Config::Args;  // KvCache's, q, out, and bias with its strides
  using Index = Config::Index;
  static constexpr int kThreads = Config::kThreads;
  static constexpr bool kCausal = Config::kCausal;
  static constexpr bool kHasBias = Config::kHasBias;

  using Cache = KvCache<Config>;
  using Sequence = Cache::Sequence;
  using Element = Cache::Element;
  static constexpr int kHeads = Cache::kHeads;
  static constexpr int kHeadDim = Cache::kHeadDim;

  static constexpr int kWarps = kThreads / 32;
  static constexpr int kKeysAtOnce = 4;
  static_assert(Cache::kBlockTokens % kKeysAtOnce == 0);
  static constexpr int kHeld = (kHeadDim + 31) / 32;

  static RP_INLINE Vector<float, kHeld> load_row(const Element* row, bool inside) {
    return lanes<kHeld>([&](int i) {
      const int column = threadIdx.x % 32 + 32 * i;
      return inside && column < kHeadDim ? convert<float>(row[column]) : 0.0F;
    });
  }

  static RP_INLINE void run(const Args& args) {
    __shared__ Partial parts[kWarps][kHeld * 32];
    const Index query = blockIdx.x % args.queries;
    const int head = blockIdx.x / args.queries % kHeads;
    const Index sequence = blockIdx.x / args.queries / kHeads;
    const Sequence cached(args, sequence);
    const int keys =
        cached.is_padding() ? 0 : cached.length + (kCausal ? query + 1 : args.appended);
    const auto* bias = args.bias + (sequence * args.bias_batch + head * args.bias_head +
                                    query * args.bias_query + cached.skipped * args.bias_key);
    Nvidia::wait_for_inputs();

    const auto q = load_row(args.q + Index(blockIdx.x) * kHeadDim, true);
    float highest = minus_infinity();
    float weight = 0;
    Vector<float, kHeld> out{};
    for (int first = threadIdx.x / 32 * kKeysAtOnce; first < keys; first += kWarps * kKeysAtOnce) {
      const auto entry = cached.entry(args, head / Cache::kGroupSize, first);
      const auto rows = [&](const Element* start) {
        return lanes<kKeysAtOnce>(
            [&](int j) { return load_row(start + j * kHeadDim, first + j < keys); });
      };
      const auto k = rows(entry.key(args));
      const auto v = rows(entry.value(args));
#pragma unroll
      for (int j = 0; j < kKeysAtOnce; ++j) {
        if (first + j >= keys) break;
        float score = 0;
#pragma unroll
        for (int i = 0; i < kHeld; ++i) score += q[i] * k[j][i];
        score = capped<Config>(args, sum_in_team<Nvidia, 32>(score)) * args.scale;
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
    Element* to = args.out + ((sequence * args.queries + query) * kHeads + head) * kHeadDim;
    for (int column = threadIdx.x; column < kHeadDim; column += kThreads) {
      const Partial all = merged<kWarps>(kWarps, [&](int warp) { return parts[warp][column]; });
      to[column] = cached.result(args, head, all);
    }
  }
};

}  // namespace reprise
