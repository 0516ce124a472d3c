#pragma once

#include <optional>
#include <string>

#include "runtime/tensors/tensor.h"

namespace reprise {

/// How far floats may be off. Integers, NaNs and infinities must always match exactly.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  /// Where set, it bounds |got - expected| / |expected| over a whole tensor instead.
  std::optional<double> relative_l2;
};

struct Comparison {
  std::string difference;  // empty if the tensors agree
  double largest_error = 0;
  double relative_l2 = 0;
};

Comparison compare(const Tensor& got, const Tensor& expected, const Tolerance& tolerance);

}  // namespace reprise
