// Greedy non-maximum suppression, a block for each class of each image.
//
// The block takes 32 boxes at a time, a warp for each. A warp tests its box against all those kept
// so far, and against the other 31. What is left to do in order is then a walk over 32 bit masks.
#include "ops/device/nvidia.cuh"
#include "ops/primitives/suppress/device/box.h"

namespace reprise {

template <class Config>
struct NonMaxSuppression {
  using Args = Config::Args;  // classes, count, boxes, order, eligible, threshold, most, kept, out
  using Index = Config::Index;
  static constexpr int kThreads = Config::kThreads;

  static_assert(kThreads == 32 * 32);

  static RP_INLINE void run(const Args& args) {
    __shared__ uint32_t rivals[32];  // for each box, the earlier of the 32 that it overlaps
    __shared__ bool survives[32];
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const Index start = Index(blockIdx.x) * args.count;
    const Box* boxes =
        reinterpret_cast<const Box*>(args.boxes) + Index(blockIdx.x / args.classes) * args.count;
    Box* kept = reinterpret_cast<Box*>(args.kept) + start;
    Nvidia::wait_for_inputs();
    const float threshold = *args.threshold;
    const int64_t most = *args.most;

    // Eligible places are neighbours unless scores are NaN, so most of the others need no visit.
    __shared__ int64_t end;
    if (threadIdx.x == 0) end = 0;
    __syncthreads();
    int64_t own_end = 0;
    for (Index place = threadIdx.x; place < args.count; place += kThreads) {
      args.out[start + place] = false;
      if (args.eligible[start + place]) own_end = place + 1;
    }
    if (own_end > 0) atomicMax(&end, own_end);
    __syncthreads();

    Index kept_count = 0;
    for (Index first = 0; first < end && kept_count < most; first += 32) {
      const auto box_at = [&](int offset) {
        return boxes[args.order[start + min(first + offset, args.count - 1)]];
      };
      const Box own = box_at(warp);
      const Box neighbour = box_at(lane);
      bool lost = first + warp >= args.count || !args.eligible[start + first + warp];
      for (Index other = lane; other < kept_count && !lost; other += 32)
        lost = own.overlaps(kept[other], threshold);
      survives[warp] = !__any_sync(~0U, lost);
      rivals[warp] = __ballot_sync(~0U, lane < warp && own.overlaps(neighbour, threshold));
      __syncthreads();

      uint32_t chosen = 0;
      const int64_t room = most - kept_count;
      for (uint32_t left = __ballot_sync(~0U, survives[lane]); left != 0; left &= left - 1) {
        const int box = __ffs(left) - 1;
        if ((rivals[box] & chosen) == 0 && __popc(chosen) < room) chosen |= 1U << box;
      }
      if (warp == 0 && (chosen >> lane & 1) != 0) {
        kept[kept_count + __popc(chosen & ((1U << lane) - 1))] = neighbour;
        args.out[start + first + lane] = true;
      }
      kept_count += __popc(chosen);
      __syncthreads();
    }
  }
};

}  // namespace reprise
