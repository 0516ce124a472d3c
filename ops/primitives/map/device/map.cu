// One formula over a tensor. Each thread makes one vector of the result.
#include "ops/device/formula.h"
#include "ops/device/pdl.cuh"

namespace reprise {

template <class Config>
struct Elementwise {
  using Args = Config::Args;  // count, columns, out, and the gap between its rows
  using Index = Config::Index;
  using Element = Config::Element;  // the formula
  static constexpr int kThreads = Config::kThreads;
  static constexpr bool kOneRow = Config::kOneRow;

  static RP_INLINE void run(const Args& args) {
    const Index first = (Index(blockIdx.x) * kThreads + threadIdx.x) * Element::kWidth;
    const Index row = kOneRow ? 0 : quotient(first, args.columns);
    const Index column = first - row * args.columns;
    wait_for_inputs();
    let_next_kernel_start();
    if (first < args.count)
      store_vector(args.out + first + row * args.gap, evaluate<Element>(args, row, column));
  }
};

}  // namespace reprise
