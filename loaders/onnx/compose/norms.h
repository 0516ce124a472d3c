// The parts of a normalisation around the norm primitive.
#pragma once

#include "ops/ir/builder.h"

namespace reprise {

/// normalised × scale + bias, rounded once to `dtype`. The bias may be null.
Value* scaled_and_shifted(Builder& b, Value* normalised, Value* scale, Value* bias, DType dtype);

struct Moments {
  Value* mean;
  Value* variance;
};
/// Over these axes, which are kept with size 1. Those of a 16-bit float are float32.
Moments moments(Builder& b, Value* x, const std::vector<int>& axes);

}  // namespace reprise
