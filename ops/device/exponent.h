// What every softmax needs. The host compiler can read this file too.
#pragma once

#include "runtime/tensors/device/numbers.h"

namespace reprise {

inline constexpr float kLog2E = 1.4426950408889634F;

RP_INLINE float minus_infinity() { return bits_as<float>(0xff800000U); }

}  // namespace reprise
