// A kernel is a struct template over a Config. Its head lists all that it takes from that:
//
//     template <class Config>
//     struct Scale {
//       using Args = Config::Args;  // count, x, out
//       static constexpr int kThreads = Config::kThreads;
//       static constexpr int kMinBlocks = 2;  // on each SM; optional
//
//       static RP_INLINE void run(const Args& args);  // and then any tensor maps
//     };
//
// The JIT writes only the Config, with its formulas, and an entry point that calls run(). In Args,
// a size that the model fixes is a constant and any other a field, so a kernel reads `args.count`
// either way. Config::Index is int32_t where that is enough, and else int64_t.
#pragma once

#include "ops/device/quantise.h"

namespace reprise {

template <class Kernel>
constexpr int kMinBlocksOf = 0;
template <class Kernel>
  requires requires { Kernel::kMinBlocks; }
constexpr int kMinBlocksOf<Kernel> = Kernel::kMinBlocks;

}  // namespace reprise
