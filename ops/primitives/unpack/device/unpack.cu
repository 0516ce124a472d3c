// Each thread expands eight neighbouring codes.
#include "ops/device/nvidia.cuh"

namespace reprise {

template <class Config>
struct UnpackWeights {
  using Args = Config::Args;  // count, k, factors, codes, scales, zeros, out
  using Index = Config::Index;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kBits = Config::kBits;
  static constexpr bool kHasZeros = Config::kHasZeros;

  static RP_INLINE void run(const Args& args) {
    constexpr int kPieceK = 128 / kBits;
    const Index at = (Index(blockIdx.x) * kThreads + threadIdx.x) * 8;
    Nvidia::wait_for_inputs();
    if (at >= args.count) return;
    const Index factor = quotient(at, args.k) * args.factors + remainder_of(at, args.k) / kPieceK;
    const float scale = convert<float>(args.scales[factor]);
    const float zero = kHasZeros ? convert<float>(args.zeros[factor]) : 1 << (kBits - 1);
    const auto codes = load_vector<kBits>(args.codes + at / 8 * kBits);
    store_vector(args.out + at, lanes<8>([&](int i) {
                   const int code = codes[i * kBits / 8] >> i * kBits % 8 & (1 << kBits) - 1;
                   return (code - zero) * scale;
                 }));
  }
};

}  // namespace reprise
