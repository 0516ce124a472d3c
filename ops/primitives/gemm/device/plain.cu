// A thread for each element of a matrix product. It serves the integer types, which cuBLASLt lacks.
#include "generated.h"
#include "ops/device/launch_order.cuh"

namespace reprise {

extern "C" __global__ __launch_bounds__(kThreads) void gemm_plain(
    const __grid_constant__ Args args) {
  const Index element = Index(blockIdx.x) * kThreads + threadIdx.x;
  const Index row = element / args.columns;  // counted across the batch
  const Index column = element % args.columns;
  wait_for_inputs();
  let_next_kernel_start();
  if (row >= args.batch * args.rows) return;
  const Element* a = args.a + row / args.rows * args.a_batch + row % args.rows * args.a_row;
  const Element* b = args.b + row / args.rows * args.b_batch + column * args.b_row;
  Lane<Element> sum = 0;
  for (Index k = 0; k < args.depth; ++k) {
    sum = fn::add(
        sum, fn::mul(narrow<Element>(a[k * args.a_depth]), narrow<Element>(b[k * args.b_depth])));
  }
  store_vector(args.out + element,
               evaluate<Epilogue>(args, row, column, Vector<Lane<Element>, 1>{sum}));
}

}  // namespace reprise
