#pragma once

#include "cli/library.h"

namespace reprise::cli {

/// The tensor in the input's dtype. Floats may be rounded, with a note, but may not overflow; a
/// conversion from or to integers fails if it would change a value.
Tensor converted_for(const Declared& input, const Tensor& given);

}  // namespace reprise::cli
