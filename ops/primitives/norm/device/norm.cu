#include "generated.h"
#include "ops/device/nvidia.cuh"
#include "ops/primitives/norm/device/norm.h"

namespace reprise {

extern "C" __global__ __launch_bounds__(kThreads) void norm_rows(
    const __grid_constant__ Args args) {
  normalise_rows<Nvidia, NormLayout{kThreads, kTeam, kHeld, kCentred != 0, kKeepsInput != 0},
                 Prologue, Epilogue>(args);
}

}  // namespace reprise
