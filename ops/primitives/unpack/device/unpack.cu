// Each thread expands eight neighbouring codes.
#include "generated.h"
#include "ops/device/nvidia.cuh"

namespace reprise {

extern "C" __global__ __launch_bounds__(kThreads) void unpack(const __grid_constant__ Args args) {
  constexpr int kPieceDepth = 128 / kBits;
  const Index at = (Index(blockIdx.x) * kThreads + threadIdx.x) * 8;
  Nvidia::wait_for_inputs();
  if (at >= args.count) return;
  const Index factor =
      quotient(at, args.depth) * args.factors + remainder_of(at, args.depth) / kPieceDepth;
  const float scale = convert<float>(args.scales[factor]);
  const float zero = kHasZeros ? convert<float>(args.zeros[factor]) : 1 << (kBits - 1);
  const auto codes = load_vector<kBits>(args.codes + at / 8 * kBits);
  store_vector(args.out + at, lanes<8>([&](int i) {
                 const int code = codes[i * kBits / 8] >> i * kBits % 8 & (1 << kBits) - 1;
                 return (code - zero) * scale;
               }));
}

}  // namespace reprise
