// A thread for each element of a GEMM. It serves the integer types, which cuBLASLt lacks.
#include "ops/device/formula.h"
#include "ops/device/pdl.cuh"

namespace reprise {

template <class Config>
struct PlainGemm {
  using Args =
      Config::Args;  // batch, m, n, k, out; a and b, each with its batch, row and k strides
  using Index = Config::Index;
  using Element = Config::Element;
  using Epilogue = Config::Epilogue;
  static constexpr int kThreads = Config::kThreads;

  static RP_INLINE void run(const Args& args) {
    const Index element = Index(blockIdx.x) * kThreads + threadIdx.x;
    const Index row = element / args.n;  // counted across the batch
    const Index column = element % args.n;
    wait_for_inputs();
    let_next_kernel_start();
    if (row >= args.batch * args.m) return;
    const Element* a = args.a + row / args.m * args.a_batch + row % args.m * args.a_row;
    const Element* b = args.b + row / args.m * args.b_batch + column * args.b_row;
    Lane<Element> sum = 0;
    for (Index k = 0; k < args.k; ++k) {
      sum =
          fn::add(sum, fn::mul(narrow<Element>(a[k * args.a_k]), narrow<Element>(b[k * args.b_k])));
    }
    store_vector(args.out + element,
                 evaluate<Epilogue>(args, row, column, Vector<Lane<Element>, 1>{sum}));
  }
};

}  // namespace reprise
