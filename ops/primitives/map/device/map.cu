// One formula over a tensor. Each thread makes one vector of the dense result.
#include "generated.h"
#include "ops/device/launch_order.cuh"

namespace reprise {

extern "C" __global__ __launch_bounds__(kThreads) void map(const __grid_constant__ Args args) {
  const Index first = (Index(blockIdx.x) * kThreads + threadIdx.x) * Element::kWidth;
  const Index row = kOneRow ? 0 : quotient(first, args.columns);
  const Index column = first - row * args.columns;
  wait_for_inputs();
  let_next_kernel_start();
  if (first < args.count) store_vector(args.out + first, evaluate<Element>(args, row, column));
}

}  // namespace reprise
