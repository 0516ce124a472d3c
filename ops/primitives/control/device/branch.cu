// Chooses the branch of the IF node that follows.
#include "generated.h"
#include "ops/device/launch_order.cuh"
#include "ops/primitives/control/device/conditional.cuh"

namespace reprise {

extern "C" __global__ void branch(const __grid_constant__ Args args) {
  wait_for_inputs();
  set_condition(args.handle, *args.condition != 0);
}

}  // namespace reprise
