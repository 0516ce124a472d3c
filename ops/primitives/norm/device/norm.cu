#include "ops/device/nvidia.cuh"
#include "ops/primitives/norm/device/norm.h"
#include "ops/primitives/quantise/device/range_finder.cuh"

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
    RangeFinder<Config> range;
    normalise_rows<Nvidia, kLayout, Prologue, Epilogue>(
        args, [&](auto row, auto column, const auto& result) {
          store_copy<Copy>(args, row, column, result);
          range.add(result);
        });
    range.publish(args);
  }
};

}  // namespace reprise
