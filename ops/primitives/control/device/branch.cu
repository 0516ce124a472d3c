// Chooses the branch of the IF node that follows.
#include "ops/device/pdl.cuh"
#include "ops/primitives/control/device/conditional.cuh"

namespace reprise {

template <class Config>
struct Branch {
  using Args = Config::Args;  // handle, condition
  static constexpr int kThreads = 1;

  static RP_INLINE void run(const Args& args) {
    wait_for_inputs();
    set_condition(args.handle, *args.condition != 0);
  }
};

}  // namespace reprise
