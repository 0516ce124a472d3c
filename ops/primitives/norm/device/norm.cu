#include "ops/device/nvidia.cuh"
#include "ops/primitives/norm/device/norm.h"

namespace reprise {

template <class Config>
struct NormRows {
  using Args = Config::Args;  // rows, columns, epsilon, out, and with kKeepsInput, kept
  using Prologue = Config::Prologue;
  using Epilogue = Config::Epilogue;
  using Copy = Config::Copy;
  static constexpr int kThreads = Config::kThreads;
  static constexpr NormLayout kLayout{kThreads, Config::kTeam, Config::kHeld, Config::kCentred,
                                      Config::kKeepsInput};

  static RP_INLINE void run(const Args& args) {
    // A few blocks crowd nobody, and the next kernel may have much to prepare, as attention has.
    if (Config::kIsTiny) let_next_kernel_start();
    normalise_rows<Nvidia, kLayout, Prologue, Epilogue, Copy>(args);
  }
};

}  // namespace reprise
