// Writes updates into a copy of the data, so that the last one for each row stays. Three launches
// clear the rows' winners, raise each to the number of its last update, and write those updates.
// Each touches only the rows that are named.
#include "ops/device/nvidia.cuh"

namespace reprise {

template <class Config>
struct ScatterLast {
  using Args = Config::Args;  // phase, batch, rows, width, count, winners, out
  using Index = Config::Index;
  using Target = Config::Target;  // the formulas that read one
  using Update = Config::Update;
  static constexpr int kThreads = Config::kThreads;

  enum Phase { kClear, kClaim, kWrite };

  static RP_INLINE void run(const Args& args) {
    const Index flat = Index(blockIdx.x) * kThreads + threadIdx.x;
    const Index update = args.phase == kWrite ? quotient(flat, args.width) : flat;
    const Index batch = quotient(update, args.count);
    Nvidia::wait_for_inputs();
    if (batch >= args.batch) return;
    const int64_t target = evaluate<Target>(args, batch, update - batch * args.count)[0];
    if (!is_within(target, args.rows)) return;

    const Index row = batch * args.rows + target;
    if (args.phase == kClear) {
      args.winners[row] = 0;
    } else if (args.phase == kClaim) {
      atomicMax(args.winners + row, int64_t{update});
    } else if (args.winners[row] == update) {
      const Index column = flat - update * args.width;
      store_vector(args.out + row * args.width + column, evaluate<Update>(args, update, column));
    }
  }
};

}  // namespace reprise
