// Fills and copies of strided arrays. generated.h gives kRank and the types To and From.
//
// Element i of the row-major order goes to thread i, and then to that thread again after each
// stride of the whole grid.
#include "generated.h"

namespace reprise {

struct Args {
  To* to;
  const From* from;
  double first, step;
  int64_t count, shape[kRank], to_strides[kRank], from_strides[kRank];
};

template <class Visit>
RP_INLINE void for_each_element(const Args& args, Visit visit) {
  const int64_t threads = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < args.count; i += threads) {
    int64_t to = 0, from = 0, rest = i;
#pragma unroll
    for (int axis = kRank - 1; axis >= 0; --axis) {
      const int64_t position = axis == 0 ? rest : rest % args.shape[axis];
      rest /= args.shape[axis];
      to += position * args.to_strides[axis];
      from += position * args.from_strides[axis];
    }
    args.to[to] = visit(i, from);
  }
}

extern "C" __global__ void fill_elements(const Args args) {
  // Unfused, so that it rounds as the CPU does.
  for_each_element(args, [&](int64_t i, int64_t) {
    const double further = __dmul_rn(static_cast<double>(i), args.step);
    return convert<To>(further == 0 ? args.first : args.first + further);
  });
}

extern "C" __global__ void copy_elements(const Args args) {
  for_each_element(args, [&](int64_t, int64_t from) {
    if constexpr (kSame<From, bool>) {  // a caller's booleans may be any byte
      return convert<To>(reinterpret_cast<const uint8_t*>(args.from)[from] != 0);
    } else {
      return convert<To>(args.from[from]);
    }
  });
}

}  // namespace reprise
