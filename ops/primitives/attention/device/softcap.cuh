#pragma once

#include "ops/device/exponent.h"

namespace reprise {

/// Q Kᵀ under any soft cap, which `args` has in those units, before the scale.
template <class Config>
RP_INLINE float capped(const typename Config::Args& args, float score) {
  if constexpr (Config::kHasSoftcap) return args.softcap * tanhf(score / args.softcap);
  return score;
}

}  // namespace reprise
