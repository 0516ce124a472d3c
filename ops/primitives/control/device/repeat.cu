// All of a loop's own work, in one launch before its WHILE node and one at the end of its body: it
// moves the states and rows into place, counts the iteration, and decides whether there is another.
#include "ops/device/pdl.cuh"
#include "ops/primitives/control/device/conditional.cuh"
#include "ops/primitives/control/device/stop.h"

namespace reprise {

template <class Config>
struct Repeat {
  using Args = Config::Args;  // handle, stop, status, limit, condition, progress, and what
                              // for_each_move reads
  static constexpr int kThreads = Config::kThreads;
  static constexpr bool kStarts = Config::kStarts;  // it is the launch before the loop
  static RP_INLINE void for_each_move(const Args& args, const auto& move) {
    Config::for_each_move(args, move);
  }

  /// The runner's flags are in host memory, and a look at them takes longer than a small body does.
  static constexpr int kIterationsPerLook = 16;

  template <class Word>
  static RP_INLINE bool copy_as(char* to, const char* from, int64_t bytes) {
    if ((uint64_t(to) | uint64_t(from) | bytes) % sizeof(Word) != 0) return false;
    const int64_t threads = int64_t{gridDim.x} * kThreads;
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < bytes / sizeof(Word); i += threads)
      reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
    return true;
  }

  /// For one thread of each block, once the block has read the iteration's number.
  static RP_INLINE bool is_last_block(int64_t* arrivals) {
    if (gridDim.x == 1) return true;
    if (atomicAdd(reinterpret_cast<uint64_t*>(arrivals), 1) + 1 < gridDim.x) return false;
    *arrivals = 0;
    return true;
  }

  /// After a fault, the loop's condition may be garbage that never turns false.
  static RP_INLINE bool must_stop(const Args& args) {
    if (*args.stop == 0) return *args.status != 0;
    if (args.stop != args.status) *args.stop = kStopObeyed;
    return true;
  }

  static RP_INLINE void run(const Args& args) {
    wait_for_inputs();
    if (uint64_t(args.handle) == kStayIdle) return;
    const int64_t iteration = kStarts ? -1 : args.progress[0];
    const bool goes_on = iteration + 1 < *args.limit && (!args.condition || *args.condition != 0);
    for_each_move(args, [&](char* to, const char* from, int64_t bytes, bool is_row) {
      if (is_row) to += iteration * bytes;
      copy_as<uint4>(to, from, bytes) || copy_as<uint32_t>(to, from, bytes) ||
          copy_as<char>(to, from, bytes);
    });
    __syncthreads();
    if (threadIdx.x != 0 || !(kStarts ? blockIdx.x == 0 : is_last_block(args.progress + 1))) return;
    args.progress[0] = iteration + 1;
    if (kStarts) args.progress[1] = 0;
    const bool looks = (iteration + 2) % kIterationsPerLook == 0;
    set_condition(args.handle, goes_on && !(looks && must_stop(args)));
  }
};

}  // namespace reprise
