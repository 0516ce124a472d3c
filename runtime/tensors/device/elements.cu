// Fills and copies of strided arrays.
//
// Element i of the row-major order goes to thread i, and then to that thread again after each
// stride of the whole grid.
#include "runtime/tensors/device/numbers.h"

namespace reprise {

template <class Config>
struct WriteElements {
  using To = Config::To;
  using From = Config::From;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kRank = Config::kRank;
  static constexpr bool kFills = Config::kFills;  // with first + i step, in place of a copy

  struct Args {
    To* to;
    const From* from;
    double first, step;
    int64_t count, shape[kRank], to_strides[kRank], from_strides[kRank];
  };

  static RP_INLINE To element(const Args& args, int64_t i, int64_t from) {
    if constexpr (kFills) {
      // Unfused, so that it rounds as the CPU does.
      const double further = __dmul_rn(static_cast<double>(i), args.step);
      return convert<To>(further == 0 ? args.first : args.first + further);
    } else if constexpr (kSame<From, bool>) {  // a caller's booleans may be any byte
      return convert<To>(reinterpret_cast<const uint8_t*>(args.from)[from] != 0);
    } else {
      return convert<To>(args.from[from]);
    }
  }

  static RP_INLINE void run(const Args& args) {
    const int64_t threads = int64_t{gridDim.x} * kThreads;
    for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < args.count; i += threads) {
      int64_t to = 0, from = 0, rest = i;
#pragma unroll
      for (int axis = kRank - 1; axis >= 0; --axis) {
        const int64_t position = axis == 0 ? rest : rest % args.shape[axis];
        rest /= args.shape[axis];
        to += position * args.to_strides[axis];
        from += position * args.from_strides[axis];
      }
      args.to[to] = element(args, i, from);
    }
  }
};

}  // namespace reprise
