// Single elements of a tensor, whatever its dtype.
#pragma once

#include <string>

#include "runtime/tensors/tensor.h"

namespace reprise {

/// A long double holds every value of every dtype, 64-bit integers included.
long double exact_element(const Tensor& tensor, int64_t index);
std::string element_text(const Tensor& tensor, int64_t index);
/// Whether an element of this dtype can stand for the value. A float may round it, but not by
/// overflowing; an integer must be exact; and to a bool, all but zero is true.
bool fits(double value, DType dtype);
/// The position of a flat index in `shape`.
Dims position_of(int64_t index, const Dims& shape);

}  // namespace reprise
